//go:build system

package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/alibaba"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// Many fields appear only when they have something to say, so the scenarios include failures. A field
// that the manual never names may change.
func TestJSONFieldsAndExitCodesAreKept(t *testing.T) {
	t.Parallel()
	var documented []string
	for _, page := range []string{"adopting", "clusters", "configuration", "fleets", "jobs", "monitoring", "operating", "templates"} {
		documented = append(documented, namesIn(released.Latest.File(t, "docs/"+page+".md"))...)
	}
	for name, scenario := range map[string]func(*testing.T, *recorder){
		"install": installScenario, "plan": planScenario, "bootstrap": bootstrapScenario, "loop": loopScenario,
		"upkeep": upkeepScenario, "fleet": fleetScenario, "aws": awsScenario, "alibaba": alibabaScenario,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fieldsOf := func(binary string) map[string]string {
				r := &recorder{node: newNode(t, binary), fields: map[string]string{}}
				scenario(t, r)
				return r.fields
			}
			old := fieldsOf(oldBinary(t, released.Latest))
			maps.DeleteFunc(old, func(path, _ string) bool {
				fields := strings.Split(strings.ReplaceAll(path[strings.LastIndex(path, "`"):], "[]", ""), ".")[1:]
				return slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(documented, field) })
			})
			require.NotEmpty(t, old)
			assertKept(t, old, fieldsOf(newBinary(t)))
		})
	}
}

// recorder notes the JSON type of each field that a node's commands print.
type recorder struct {
	*node
	commands int
	fields   map[string]string
}

func (r *recorder) record(code int, line string) {
	r.T.Helper()
	var result any
	r.expect(code, line+" --json").Decode(r.T, &result)
	r.commands++
	walk(fmt.Sprintf("command %d, `%s`: ", r.commands, line), result, func(path string, value any) {
		r.fields[path] = fmt.Sprintf("%T", value)
	}, func(int) string { return "[]" })
}

// walk visits a JSON value and all within it. index spells a list item's part of the path.
func walk(path string, value any, visit func(path string, value any), index func(int) string) {
	visit(path, value)
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			walk(path+"."+key, field, visit, index)
		}
	case []any:
		for i, item := range value {
			walk(path+index(i), item, visit, index)
		}
	}
}

func installScenario(_ *testing.T, r *recorder) {
	r.record(0, "version")
	r.record(0, "install --dry-run --region us-east-1 --source https://127.0.0.1:1/tools.tar.gz")
	r.record(0, "install --helpers native")
	r.record(0, "install --helpers native")
	r.record(0, "uninstall")
}

func planScenario(_ *testing.T, r *recorder) {
	r.Configure("metadata: template.yaml")
	r.Hook("hook", ":", "runas=root")
	r.Write("motd", "old\n")
	r.Write("template.yaml", `
Resources:
  Node:
    Type: AWS::EC2::Instance
    Metadata:
      AWS::CloudFormation::Init:
        config:
          files: {$NODE/motd: {content: new, mode: "000644", colour: red}}
          commands: {a: {command: !GetAtt Other.Command}}
  Other: {Type: Custom::Command}`)
	r.record(0, "plan")
	r.record(2, "plan --strict")
	r.record(2, "plan --configsets absent")
}

func bootstrapScenario(_ *testing.T, r *recorder) {
	r.Configure("metadata: metadata.json\nnode_id: a")
	r.Hook("hook", ":")
	r.record(1, "status")
	r.record(1, "doctor")
	r.Write("metadata.json", "AWS::CloudFormation::Init: {config: {commands: {a: {command: echo no such share; exit 1}}}}")
	r.record(1, "once --skip install")
	r.record(1, "status")
	r.record(0, "clean --logs")

	r.Write("metadata.json", "AWS::CloudFormation::Init: {config: {commands: {a: {command: sleep 600}}}}")
	r.record(124, "once --skip install --timeout 1s")
	stop := r.start("hpc-agent", "once", "--skip", "install")
	r.Eventually("the step to show", func() bool {
		status := r.status()
		return status.State == "running" && status.CurrentStep == "config/commands/a"
	})
	r.record(1, "status")
	stop()

	r.Write("metadata.json", document("1"))
	r.record(0, "once --skip install")
	r.record(0, "status")
}

func loopScenario(_ *testing.T, r *recorder) {
	r.Configure("metadata: metadata.json\nnode_id: a\ninterval: 1h")
	r.Hook("hook", failOnBad)
	r.Write("metadata.json", document("1"))
	r.expect(0, "once --skip install")
	r.Write("metadata.json", document("bad"))
	r.startLoop()
	r.Eventually("a retry to be planned", func() bool {
		status := r.status()
		return len(status.Hooks) == 1 && status.Hooks[0].NextRetry != "" && status.LastPoll != ""
	})
	r.record(1, "status")
}

func upkeepScenario(_ *testing.T, r *recorder) {
	r.Configure("metadata: metadata.json\nnode_id: a")
	r.Hook("hook", failOnBad)
	r.Write("metadata.json", document("1"))
	r.expect(0, "once --skip install")
	r.Write("metadata.json", document("bad"))
	r.record(0, "pause")
	r.run("cfn-hup --no-daemon")
	r.record(0, "resume")
	r.run("cfn-hup --no-daemon")
	r.record(1, "retry")
	r.record(0, "history")
	r.record(0, "bundle --output bundle.tar.gz")
}

func fleetScenario(_ *testing.T, r *recorder) {
	r.Configure("metadata: share/metadata.json\nnode_id: a\nfleet: {reports: reports}")
	r.Hook("hook", failOnBad)
	r.Write("next.json", `{"version": "1", "AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": ":", "colour": "red"}}}}}`)
	r.record(0, "fleet publish --file next.json --to share/metadata.json")
	r.expect(0, "once --skip install")
	r.record(0, "fleet wait --nodes 1 --timeout 1m")

	r.Write("next.json", document("bad"))
	r.record(0, "fleet publish --file next.json --to share/metadata.json")
	r.expect(1, "once --skip install,init")
	r.Write("reports/stray.json", "not a report")
	r.record(0, "fleet status")
	r.record(124, "fleet wait --nodes 1 --timeout 1s")
	r.record(1, "fleet status --metadata absent.json")
	r.record(0, "fleet history")
	r.record(0, "fleet rollback")
}

// clusterFile puts one of the release's own sample files on the node.
func (r *recorder) clusterFile(t *testing.T, name string) {
	r.Write(name, released.Latest.File(t, "internal/cluster/testdata/"+name))
}

func awsScenario(t *testing.T, r *recorder) {
	r.Setenv("AWS_ENDPOINT_URL="+stacks.New(t).URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret", "AWS_REGION=us-east-1")
	r.clusterFile(t, "slurm.yaml")
	const cluster = "cluster --poll-interval 1ms "
	r.record(0, cluster+"validate demo -f slurm.yaml")
	r.record(2, cluster+"validate demo -f absent.yaml")
	r.record(0, cluster+"create demo -f slurm.yaml")
	r.record(0, cluster+"scale demo --queue main --max 12")
	// An update keeps a scaled count unless the file's own has changed.
	r.Write("slurm.yaml", strings.Replace(r.Read("slurm.yaml"), "MaxCount: 10", "MaxCount: 9", 1))
	r.record(0, cluster+"update demo -f slurm.yaml --dry-run")
	r.record(0, cluster+"describe demo")
	r.record(0, cluster+"list")
	r.record(0, cluster+"delete demo --yes")
}

func alibabaScenario(t *testing.T, r *recorder) {
	cloud := alibaba.New(t)
	r.Setenv("HPC_AGENT_ROS_ENDPOINT="+cloud.URL, "HPC_AGENT_EHPC_ENDPOINT="+cloud.URL, "ALIBABA_CLOUD_REGION_ID=cn-hangzhou",
		"ALIBABA_CLOUD_ACCESS_KEY_ID="+alibaba.KeyID, "ALIBABA_CLOUD_ACCESS_KEY_SECRET="+alibaba.KeySecret)
	r.clusterFile(t, "ehpc.yaml")
	const cluster = "cluster --poll-interval 1ms --provider alibaba "
	r.record(0, cluster+"create demo -f ehpc.yaml")
	r.record(0, cluster+"describe demo")
	r.record(0, cluster+"list")
	r.record(0, cluster+"delete demo --yes")
}
