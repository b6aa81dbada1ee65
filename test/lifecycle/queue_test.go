package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (n node) inQueue(attributes string) { n.Write("chef/dna.json", `{"cluster": {`+attributes+`}}`) }

// publishSets gives each set one config, which writes the version into a file of the set's name.
func (n node) publishSets(version string, sets ...string) {
	var members, configs []string
	for _, set := range append(sets, "default") {
		members = append(members, fmt.Sprintf(`%q: ["%[1]s-config"]`, set))
		configs = append(configs, fmt.Sprintf(`"%s-config": {"files": {"$NODE/%[1]s.conf": {"content": %q}}}`, set, version))
	}
	n.publishInit(`"configSets": {` + strings.Join(members, ", ") + `}, ` + strings.Join(configs, ", "))
}

func TestOneConfigFileServesEveryQueue(t *testing.T) {
	for attributes, set := range map[string]string{
		`"node_type": "ComputeFleet", "scheduler_queue_name": "gpu"`: "gpu",
		`"node_type": "ComputeFleet", "scheduler_queue_name": "cpu"`: "",
		`"node_type": "HeadNode"`:                                    "head", `"node_type": "LoginNode"`: "login", "": "",
	} {
		t.Run(attributes, func(t *testing.T) {
			n := newNode(t, keeping("default, $queue"))
			n.inQueue(attributes)
			n.publishSets("1", "gpu", "head", "login")
			n.once(0)
			assert.Equal(t, "1", n.Read("default.conf"))
			for _, other := range []string{"gpu", "head", "login"} {
				assert.Equal(t, other == set, n.Read(other+".conf") == "1", other)
			}
			assert.NotEmpty(t, n.Status().AppliedVersion)
		})
	}
}

func TestAQueuesSetMayComeAndGo(t *testing.T) {
	for _, sets := range []string{"default, $queue", "$queue"} {
		t.Run(sets, func(t *testing.T) {
			n := newNode(t, keeping(sets))
			n.inQueue(`"scheduler_queue_name": "gpu"`)
			n.publishSets("1")
			n.once(0)
			n.publishSets("1", "gpu")
			assert.Equal(t, "ok", n.passed().State)
			assert.Equal(t, "1", n.Read("gpu.conf"))

			n.publishSets("2")
			status := n.passed()
			assert.Equal(t, "ok", status.State, status.Error)
			assert.Equal(t, "1", n.Read("gpu.conf"), "a set that has vanished whole is left")
			assert.Contains(t, fmt.Sprint(status.Left), "gpu.conf")
			assert.Equal(t, sets != "$queue", n.Read("default.conf") == "2")
		})
	}
}
