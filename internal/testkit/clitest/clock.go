package clitest

import (
	"os"
	"regexp"
	"time"

	"github.com/stretchr/testify/require"
)

// StepClock plays a step of the node's clock by moving every time in its state the other way. Nothing may be running.
func (n *Node) StepClock(by time.Duration) {
	n.T.Helper()
	const layout = "2006-01-02T15:04:05"
	files, times := n.Store().Files, regexp.MustCompile(`2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d`)
	for _, path := range []string{files.Document, files.RunCopy, files.History[0]} {
		text, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		text = times.ReplaceAllFunc(text, func(found []byte) []byte {
			at, _ := time.Parse(layout, string(found))
			return at.Add(-by).AppendFormat(nil, layout)
		})
		require.NoError(n.T, os.WriteFile(path, text, 0o644))
	}
	if info, err := os.Stat(files.InitMetadata); err == nil {
		require.NoError(n.T, os.Chtimes(files.InitMetadata, time.Time{}, info.ModTime().Add(-by)))
	}
}
