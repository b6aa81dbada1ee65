package cli_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// onScreen is what a command shows on a terminal of 80 columns, which every line must fit.
func onScreen(t *testing.T, n *clitest.Node, args ...string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer screen.Close()
	fd := int(screen.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 80}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	command := n.Command(args...)
	command.Stdout, command.Stderr = terminal, terminal
	require.NoError(t, command.Start())
	require.NoError(t, terminal.Close())
	raw, _ := io.ReadAll(screen) // it ends with EIO
	_ = command.Wait()
	shown := strings.ReplaceAll(string(raw), "\r", "")
	for line := range strings.SplitSeq(shown, "\n") {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 80, "%s: %s", args, line)
	}
	return shown
}

func TestAFailedUpdateIsToldOnceAndFitsTheScreen(t *testing.T) {
	t.Parallel()
	const cause = "modprobe: FATAL: Module nvidia not found in directory /lib/modules/6.1.112-124.190.amzn2023.x86_64, so nothing was loaded"
	n := clitest.NewNode(t)
	n.Configure("node_id: n1\nmetadata: node.json\nfleet: {reports: reports}\nupdates: {configsets: [default], settle: 0}")
	publish := func(command string) {
		n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"driver": {"command": "`+command+`"}}}}}`)
	}
	publish("true")
	n.Expect(0, "once", "--skip", "install")
	assert.NotRegexp(t, "(?i)hook|Slowest|Next", onScreen(t, n, "status"))
	assert.Contains(t, onScreen(t, n, "status", "--verbose"), "Slowest steps")

	publish("echo " + cause + "; false")
	for _, line := range []string{"retry", "status", "history", "doctor", "fleet status", "once --skip install,init", "once --skip install"} {
		shown := onScreen(t, n, strings.Fields(line)...)
		assert.Equal(t, 1, strings.Count(strings.Join(strings.Fields(shown), " "), cause+" in config/commands/driver (exit status 1)"), shown)
		assert.Equal(t, 1, strings.Count(shown, "modprobe"), shown)
		assert.NotRegexp(t, "(?i)hook|Command driver failed|during build", shown)
	}
	assert.Regexp(t, "Next: +publish a version that works, or mend the cause and run\n +`hpc-agent retry`\n$", onScreen(t, n, "status"))
	assert.Contains(t, n.Expect(1, "status").Stdout, cause, "a pipe gets whole lines")
	assert.Equal(t, "updates.configsets", n.Status().Hooks[0].Name)
}
