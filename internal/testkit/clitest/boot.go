package clitest

import (
	"os"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// EndBoot makes the state look as after a reboot, since only root could change the boot id itself.
func (n *Node) EndBoot() {
	n.T.Helper()
	n.EditState(func(s *state.State) {
		ids := []*string{&s.PutOff.Boot}
		for i := range s.Attempts {
			ids = append(ids, &s.Attempts[i].Boot, &s.Attempts[i].Reboot.Boot)
		}
		for _, id := range ids {
			if *id != "" {
				*id = "an earlier boot"
			}
		}
	})
	require.NoError(n.T, os.RemoveAll(n.Path("run")))
}
