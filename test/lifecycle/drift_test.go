package lifecycle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDriftIsShownAndRepairedOnRequest(t *testing.T) {
	n := newNode(t, updating+"fleet: {safety_interval: 200ms}\n")
	n.boot(files("a", "1", "b", "1"))
	n.loop()
	n.AwaitSettled()
	assert.Contains(t, n.Expect(0, "status", "--prometheus").Stdout, "hpc_agent_drifted_paths 0\n")
	drifted := func(want bool) {
		n.Eventually("drift", func() bool { return strings.Contains(n.Run("status").Stdout, "Drifted:   "+n.Path("tree/a")) == want })
	}
	n.Write("tree/a", "by hand")
	drifted(true)
	assert.Contains(t, n.Expect(0, "status", "--prometheus").Stdout, "hpc_agent_drifted_paths 1\n")
	n.Expect(0, "retry")
	assert.Equal(t, "by hand", n.Read("tree/a"))

	n.Expect(0, "pause")
	assert.Contains(t, n.Expect(0, "retry", "--repair").Stdout, "waiting")
	assert.Equal(t, "by hand", n.Read("tree/a"))
	n.Expect(0, "resume")
	drifted(false)
	assert.Equal(t, "1", n.Read("tree/a"))
}

func TestARepairNamesWhatItCannotReach(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.publishSets("1", "gpu")
	n.once(0)
	n.remove("gpu.conf")
	n.Expect(0, "retry", "--repair")
	assert.Equal(t, "1", n.Read("gpu.conf"))
	n.Write("default.conf", "by hand")
	assert.Contains(t, n.Expect(1, "retry", "--repair").Stdout, "default.conf")
	n.configure(following)
	assert.Contains(t, n.Expect(2, "retry", "--repair").Stderr, "hpc-agent once")
}

func TestAFileOfTheBootDriftsOnlyWhileTheDocumentHasIt(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [update], settle: 0}")
	document := func(boot string) {
		n.publishInit(`"configSets": {"default": ["boot"], "update": ["config"]}, "boot": {` + boot + `}, "config": {` + files("a", "1") + `}`)
	}
	document(files("of-boot", "1") + ", " + n.archive("1.tar", map[string]string{"member": "1"}))
	n.once(0)
	n.remove("tree/of-boot")
	n.remove("tree/opt/member")
	assert.Regexp(t, `(?s)tree/of-boot.*tree/opt/member`, n.Expect(1, "retry", "--repair").Stdout)
	n.once(0)
	n.Expect(0, "retry", "--repair")

	document("")
	n.pass()
	n.remove("tree/of-boot")
	n.remove("tree/opt/member")
	n.Expect(0, "retry", "--repair")
}
