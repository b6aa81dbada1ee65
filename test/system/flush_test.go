//go:build system

package system

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestAnUpdateOfOneFileMakesFewFlushes(t *testing.T) {
	t.Parallel()
	strace := hostProgram(t, "strace")
	for name, way := range map[string]struct{ setting, hook string }{
		"by updates.configsets":       {setting: "updates: {configsets: [default]}"},
		"by a hook that has cfn-init": {hook: "[update]\ntriggers=post.update\npath=Resources.Node.Metadata\naction=cfn-init"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := clitest.NewNode(t)
			n.Configure("node_id: a\ninterval: 200ms\nmetadata: node.json\nfleet: {reports: reports}\n" + way.setting)
			n.Write("reports/.keep", "")
			if way.hook != "" {
				n.Write("cfn/hooks.d/update.conf", way.hook)
			}
			publish := func(content string) {
				n.Write("node.json", fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"files": {"$NODE/app": {"content": %q}}}}}`, content))
			}
			// traceUpTo is all that has been flushed once the node has this content, and is at rest.
			traceUpTo := func(content string) string {
				n.Eventually("the file to be "+content, func() bool { return n.Read("app") == content })
				n.AwaitSettled()
				n.AwaitTicks(3)
				return n.Read("trace")
			}

			publish("1")
			loop := n.Command("run", "--skip", "install")
			loop.Args = append([]string{strace, "-fy", "--seccomp-bpf", "-o", n.Path("trace"), "-e", "signal=none", "-qq",
				"-e", "trace=fsync,fdatasync,syncfs,sync", loop.Path}, loop.Args[1:]...)
			loop.Path, loop.SysProcAttr = strace, &syscall.SysProcAttr{Setpgid: true}
			loop.Cancel = func() error { return syscall.Kill(-loop.Process.Pid, syscall.SIGKILL) }
			require.NoError(t, loop.Start())
			t.Cleanup(func() { _ = loop.Wait() })
			before := traceUpTo("1")
			publish("2")
			trace := strings.TrimPrefix(traceUpTo("2"), before)

			// There is one syncfs for each local disk, and a node is taken to have one.
			files := regexp.MustCompile(`\b(fsync|fdatasync|sync)\(|syncfs\(\d+<[^>]*/journal/`).FindAllString(trace, -1)
			disks := regexp.MustCompile(`syncfs\(\d+</>`).FindAllString(trace, -1)
			t.Logf("%d flushes:\n%s", len(files)+len(disks), trace)
			assert.NotEmpty(t, disks, "the work must reach the disk")
			assert.LessOrEqual(t, len(files)+len(disks), 12)
		})
	}
}
