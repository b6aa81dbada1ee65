package lifecycle

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// savedMetadata is all that the Python cfn-init leaves.
const savedMetadata = "lib/cfn-init/data/metadata.json"

// update gives a resource a version, and an update time at this distance from now.
func (n node) update(resource, version string, distance time.Duration) {
	n.Cloud.PutResource(resource, fakecloud.Resource{Metadata: n.document(version), Updated: float64(time.Now().Add(distance).Unix())})
}

// newGapNode has had version 1 applied by the Python cfn-init, and version 2 has arrived since.
func newGapNode(t *testing.T) node {
	n := newNode(t, "")
	n.Hook("update", `echo "$CFN_OLD_METADATA" > old`)
	n.Write(savedMetadata, n.document("1"))
	n.update("Node", "2", time.Hour)
	return n
}

func TestAnUpdateAfterThePythonCfnInitRunsMetadataHooksOnce(t *testing.T) {
	n := newGapNode(t)
	n.Hook("time", "", "path=Resources.Node")
	n.Hook("id", "", "path=Resources.Node.PhysicalResourceId")
	n.Hook("unchanged", "", "path=Resources.Node.Metadata.AWS::CloudFormation::Init.configSets")
	n.Hook("add", "", "triggers=post.add, post.update")
	n.loop()
	n.AwaitSettled()
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("update"))
	assert.Equal(t, "1\n", n.Read("old"))
	assert.Equal(t, []string{"2"}, n.Runs("add"))
	for _, name := range []string{"time", "id", "unchanged"} {
		assert.Empty(t, n.Runs(name), name)
	}
}

func TestTheGapStaysClosedUntilTheUpdateCanBeApplied(t *testing.T) {
	for name, delay := range map[string]func(n node){
		"in progress": func(n node) {
			n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: n.document("2"), Status: "UPDATE_IN_PROGRESS"})
			n.pass()
			n.update("Node", "2", time.Hour)
		},
		"paused": func(n node) { n.Expect(0, "pause"); n.pass(); n.Expect(0, "resume") },
		"a watched resource without Init": func(n node) {
			n.Cloud.Put("Other", `{"version": "7"}`)
			n.Hook("other", "", "path=Resources.Other.Metadata.version")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newGapNode(t)
			delay(n)
			assert.Empty(t, n.Runs("update"))
			n.pass()
			assert.Equal(t, []string{"2"}, n.Runs("update"))
			assert.Empty(t, n.Runs("other"))
		})
	}
}

func TestSavedMetadataCausesNoSpuriousTrigger(t *testing.T) {
	dated := func(at time.Time) func(n node) {
		return func(n node) { require.NoError(n.T, os.Chtimes(n.Path(savedMetadata), at, at)) }
	}
	for name, arrange := range map[string]func(n node){
		"saved in an earlier boot":    dated(time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)),
		"saved in the future":         dated(time.Now().Add(30 * time.Minute)),
		"saved after the last update": func(n node) { n.update("Node", "2", -time.Hour) },
		"the same Metadata":           func(n node) { n.update("Node", "1", time.Hour) },
		"cut short":                   func(n node) { n.Write(savedMetadata, n.document("1")[:30]) },
		"empty":                       func(n node) { n.Write(savedMetadata, "") },
		"a stored value": func(n node) {
			n.Write("lib/cfn-hup/data/metadata_db.json", `{"update|Resources.Node.Metadata.version": "2"}`)
		},
		"a stored value of another hook": func(n node) {
			n.Hook("older", "")
			n.Write("lib/cfn-hup/data/metadata_db.json", `{"older|Resources.Node.Metadata.version": "2"}`)
		},
		"a hook that came after the first pass": func(n node) {
			n.remove("cfn/hooks.d/update.conf")
			n.Hook("older", "")
			n.pass()
			n.remove("cfn/hooks.d/older.conf")
			n.Hook("update", "")
		},
		"saved from a file by the native cfn-init": func(n node) { n.Expect(0, "cfn-init", "node.json") },
		"perhaps another resource's": func(n node) {
			n.update("Other", "1", time.Hour)
			n.Hook("other", "", "path=Resources.Other.Metadata.version")
		},
		"a document, which has no update time": func(n node) {
			n.configure(following)
			n.Write("node.json", n.document("2"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newGapNode(t)
			arrange(n)
			n.pass()
			assert.Empty(t, n.Runs("update"))
			n.update("Node", "3", time.Hour)
			n.Write("node.json", n.document("3"))
			n.pass()
			assert.Equal(t, []string{"3"}, n.Runs("update"))
		})
	}
}

func TestOnParallelClusterTheGapIsClosedForUpdateSets(t *testing.T) {
	n := newGapNode(t)
	n.becomeParallelCluster()
	fromStack(n, "gpu")
	n.pass()
	n.ran("common2 driver2")
}
