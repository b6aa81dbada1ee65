package lifecycle

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "chooses the first random history")
	histories = flag.Int("histories", 4, "how many random histories to try")
	killEvery = flag.Int("kill-every", 17, "kill a failing update at every so many of its writes")
)

const pristine = "as the image had it"

// randomVersion is a document's one config.
type randomVersion struct {
	files, commands, undo []string
	members               map[string]string
	// top are its files in the tree's own folder.
	top map[string]bool
}

func newRandomVersion(random *rand.Rand) randomVersion {
	v := randomVersion{members: map[string]string{}, top: map[string]bool{}}
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for _, name := range []string{"a", "site.conf", pick("d/b", "d/b", "d/e/c", "d"), "opt/m1", "e/f/g"} {
		if random.IntN(3) > 0 {
			mode := fmt.Sprintf(`, "mode": %q`, pick("000644", "000600", "120777"))
			// Where an archive may have the path, a dropped mode stays.
			if name != "opt/m1" {
				mode = pick(mode, mode, "")
			}
			v.files = append(v.files, fmt.Sprintf(`"$NODE/tree/%s": {"content": %q%s}`, name, pick("1", "2"), mode))
			v.top[name] = true
		}
	}
	for _, name := range []string{"m1", "m2", "sub/m3", "shipped"} {
		if random.IntN(2) > 0 {
			v.members[name] = pick("1", "2")
		}
	}
	for _, name := range []string{"x", "y"} {
		if random.IntN(2) > 0 {
			v.commands = append(v.commands, fmt.Sprintf(`%q: {"command": "touch $NODE/tree/%[1]s"}`, name))
			v.undo = append(v.undo, fmt.Sprintf(`%q: "rm -f $NODE/tree/%[1]s"`, name))
		}
	}
	return v
}

func (v randomVersion) publish(n node, number int, failure string) {
	commands := append([]string{fmt.Sprintf(`"z": {"command": "%t %d"}`, failure != "step", number)}, v.commands...)
	sections := []string{
		`"files": {` + strings.Join(v.files, ", ") + `}`, `"commands": {` + strings.Join(commands, ", ") + `}`, `"undo": {` + strings.Join(v.undo, ", ") + `}`,
		fmt.Sprintf(`"checks": {"c": {"command": "%t"}}`, failure != "check"),
	}
	if len(v.members) > 0 {
		sections = append(sections, n.archive("archive.tar", v.members))
	}
	n.publish(sections...)
}

func bootedOn(t *testing.T, v randomVersion) node {
	n := node{&clitest.CloudNode{Node: clitest.NewNode(t)}}
	n.configure(updating)
	require.NoError(t, os.Mkdir(n.Path("cfn"), 0o755))
	n.Write("tree/site.conf", pristine)
	n.Write("tree/opt/shipped", pristine)
	v.publish(n, 0, "")
	n.once(0)
	return n
}

func TestRandomHistoriesEndWhereANewNodeBegins(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			good := newRandomVersion(random)
			n, edited := bootedOn(t, good), false
			for number := 1; number <= 4; number++ {
				if good.top["a"] && random.IntN(3) == 0 {
					n.Write("tree/a", "by hand")
					edited = true
				}
				before, next, failure := n.tree(), newRandomVersion(random), []string{"", "", "step", "check"}[random.IntN(4)]
				next.publish(n, number, failure)
				for range random.IntN(3) {
					n.KillAtWrite(1+random.IntN(120), "cfn-hup", "--no-daemon")
				}
				status := n.passed()
				story := fmt.Sprintf("version %d, failure %q: %s\n%s", number, failure, status.Error, n.Read("log/cfn-init.log"))
				if failure != "" {
					require.True(t, status.Undone, story)
					require.Equal(t, before, n.tree(), story)
					continue
				}
				require.Equal(t, "ok", status.State, story)
				if edited && !next.top["a"] {
					require.Equal(t, "by hand", n.Read("tree/a"), story)
					require.NoError(t, os.Remove(n.Path("tree/a")))
				}
				require.Equal(t, withoutBackups(bootedOn(t, next).tree()), withoutBackups(n.tree()), story)
				good, edited = next, false
			}
		})
	}
}

func TestAFailingUpdateThatIsKilledAtAnyWriteIsStillUndone(t *testing.T) {
	t.Parallel()
	file := func(name, content string) string {
		return fmt.Sprintf(`"$NODE/tree/%s": {"content": %q}`, name, content)
	}
	good := randomVersion{files: []string{file("a", "1"), file("d/b", "1")}, members: map[string]string{"m1": "1", "sub/m3": "1"}}
	bad := randomVersion{
		files: []string{file("a", "2"), file("site.conf", "2"), file("e/f/g", "2")}, members: map[string]string{"m1": "2", "shipped": "2"},
		commands: []string{`"x": {"command": "touch $NODE/tree/x"}`}, undo: []string{`"x": "rm -f $NODE/tree/x"`},
	}
	kills := 0
	for nth := 1; ; nth += *killEvery {
		n := bootedOn(t, good)
		before := n.tree()
		bad.publish(n, 1, "check")
		if !n.KillAtWrite(nth, "cfn-hup", "--no-daemon") {
			break
		}
		kills++
		n.remove("node.json") // so that the pass can only finish what was begun
		n.Run("cfn-hup", "--no-daemon")
		require.Equal(t, before, n.tree(), "killed at write %d\n%s", nth, n.Read("log/cfn-init.log"))
	}
	require.Greater(t, kills**killEvery, 50, "the kills must reach into the undo")
	t.Logf("%d kills", kills)
}
