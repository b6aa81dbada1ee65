package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

func TestExplainGivesTheCauseAndThenThePlace(t *testing.T) {
	t.Parallel()
	const (
		step   = "c/commands/a: Command a failed: exit status 3"
		update = "hook updates.configsets: "
		said   = "no disk\nin c/commands/a (exit status 3)"
	)
	for text, want := range map[string]string{
		"":                          "",
		"open /a/files/b: no file":  "open /a/files/b: no file",
		"one\n\ntwo\n":              "one\n\ntwo\n",
		step + ": no disk":          said,
		update + step + ": no disk": said,
		update + step:               "exit status 3\nin c/commands/a",
		update + step + ": a\nb":    "a\nb\nin c/commands/a (exit status 3)",
		update + "timed out":        "timed out\nin the update",
		"hook h: exit status 1: no": "no\nin hook h (exit status 1)",

		"c/files/etc/a: no such user":                                     "no such user\nin c/files/etc/a",
		"c/checks/a: check failed: exit status 3: down":                   "down\nin c/checks/a (exit status 3)",
		"c/commands/a: test for Command a: timed out":                     "timed out\nin the test of c/commands/a",
		"hook h: exit status 1: " + step:                                  "exit status 3\nin c/commands/a, run by hook h",
		"hook h: exit status 1: hi\nError occurred during build: " + step: "hi\nexit status 3\nin c/commands/a, run by hook h",
		step + ": no disk\n" + update + step + ": no disk":                said,
		step + "\nthe way back failed too: " + step + ": no disk":         "exit status 3\nin c/commands/a\nthe way back failed too: " + said,

		// What release e8a4c51 reported, and what a fleet's status has on one line.
		update + "exit status 1: Error occurred during build: " + step + ": no disk": said,
		step + ": no disk " + update + step + ": no disk":                            said,
		"hook h: exit status 1: no " + step + ": no disk":                            "no\nin hook h (exit status 1)\n" + said,
	} {
		assert.Equal(t, want, state.Explain(text), text)
	}
}
