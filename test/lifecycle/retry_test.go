package lifecycle

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestRetryRunsNoDocumentThatOthersCanWrite(t *testing.T) {
	commands := map[string][]string{
		"operand":  {"cfn-init", "project/node.json"},
		"cfn-init": {"cfn-init", "--metadata", "project/node.json"},
		"once":     {"once", "--skip", "install", "--metadata", "project/node.json"},
	}
	for name, command := range commands {
		for loose, mode := range map[string]os.FileMode{"project": 0o755, "project/node.json": 0o644} {
			t.Run(name+" "+filepath.Base(loose), func(t *testing.T) {
				n := newNode(t, "")
				n.Write("project/node.json", n.document("1"))
				n.Write("no-base", "")
				n.Expect(1, command...)
				n.remove("no-base")
				n.Write("project/node.json", n.document("2"))
				require.NoError(t, os.Chmod(n.Path(loose), mode|0o022))
				for range 2 {
					assert.Regexp(t, "(?s)^failed .*"+n.Path(loose)+".* writ", n.Expect(1, "retry").Stdout)
				}
				n.ran("base1")
				n.is("failed")

				require.NoError(t, os.Chmod(n.Path(loose), mode))
				n.Expect(0, "retry")
				n.ran("base1 base2 common2")
				n.is("ok")
			})
		}
	}
}

func TestRetryInheritsNoTrustFromTheCommandThatCallsIt(t *testing.T) {
	n := newNode(t, "")
	n.Write("no-base", "")
	n.Expect(1, "cfn-init", "--metadata", "node.json")
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"configSets": {"default": ["a"], "again": ["b"]},
		"a": {"commands": {"a": {"command": "touch $NODE/edited"}}},
		"b": {"commands": {"a": {"command": "hpc-agent retry > $NODE/said; true"}}}}}`)
	require.NoError(t, os.Chmod(n.Path("node.json"), 0o666))
	n.Expect(0, "cfn-init", "--metadata", "node.json", "-c", "again")
	assert.Regexp(t, "^failed +init default", n.Read("said"))
	assert.NoFileExists(t, n.Path("edited"))
}

func TestOnlyDismissForgetsWhatRetryCannotRedo(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(n node)
		says string
	}{
		"parameters": {func(n node) {
			n.Write("template.yaml", "Parameters: {Code: {Type: String}}\nResources: {Node: {Type: T, Metadata: {"+
				"'AWS::CloudFormation::Init': {config: {commands: {a: {command: !Sub 'exit ${Code}'}}}}}}}")
			n.once(1, "--metadata", "template.yaml", "--param", "Code=3")
		}, "run the same command again"},
		"stdin": {func(n node) {
			n.Stdin = n.document("1")
			n.Expect(1, "cfn-init", "-")
		}, "run the same command again"},
		"a file that is gone": {func(n node) {
			n.Expect(1, "cfn-init", "node.json")
			n.remove("node.json")
		}, "no such file"},
		"a file that has lost its Init": {func(n node) {
			n.Expect(1, "cfn-init", "node.json")
			n.Write("node.json", `{"version": "2"}`)
		}, "AWS::CloudFormation::Init"},
		"a mistyped set": {func(n node) { n.Expect(1, "cfn-init", "node.json", "-c", "gup") }, `no config set is named "gup"`},
		"a signalled FAILURE": {func(n node) {
			n.Expect(0, n.Tool("cfn-signal", "--success", "false", "--id", "n1")...)
		}, "cfn-signal"},
		"user data": {func(n node) {
			n.Write("run/cloud-init/result.json", `{"v1": {"errors": ["scripts_user failed"]}}`)
		}, "cloud-init-output.log"},
		"a dead loop": {func(n node) {
			n.Hook("update", "")
			loop := n.loop()
			n.AwaitSettled()
			loop.Stop(syscall.SIGKILL)
		}, "start it again"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "")
			n.Expect(0, "cfn-init", "node.json")
			n.Write("no-base", "")
			c.fail(n)
			state := n.Status().State
			require.NotEqual(t, "ok", state)
			for range 2 {
				said := n.Expect(1, "retry").Stdout
				assert.Regexp(t, "^failed ", said)
				assert.Contains(t, said, c.says)
				assert.Contains(t, said, "`hpc-agent retry --dismiss`")
				n.is(state)
			}
			assert.NotContains(t, n.Expect(0, "history").Stdout, "dismissed")
			assert.Regexp(t, "^dismissed ", n.Expect(0, "retry", "--dismiss").Stdout)
			n.is("ok")
			assert.Equal(t, "Nothing to redo.\n", n.Expect(0, "retry").Stdout)
		})
	}
}

func TestOnlyDismissForgetsThatRecordsWereDamaged(t *testing.T) {
	n := newNode(t, following)
	n.once(0)
	records, _ := filepath.Glob(n.Path("lib/hpc-agent/*.json"))
	require.NotEmpty(t, records)
	for _, path := range append(records, n.Store().Files.RunCopy) {
		require.NoError(t, os.Truncate(path, 10))
	}
	for range 2 {
		assert.Contains(t, n.Expect(1, "retry").Stdout, "`hpc-agent retry --dismiss`")
		n.is("degraded")
	}
	n.Expect(0, "retry", "--dismiss")
	n.is("ok")
	n.ran("base1 common1")
}

func TestRetryRedoesWhatItCanBesideWhatItCannot(t *testing.T) {
	n := newNode(t, following)
	n.Write("no-base", "")
	n.once(1)
	n.Expect(0, n.Tool("cfn-signal", "--success", "false", "--id", "n1")...)
	n.remove("no-base")
	var result struct {
		Work []struct{ Outcome string }
	}
	n.Expect(1, "retry", "--json").Decode(t, &result)
	assert.Equal(t, []struct{ Outcome string }{{"ok"}, {"failed"}}, result.Work)
	n.ran("base1 base1 common1")
	n.is("failed")
}

func TestRetrySucceedsIfAHookMendsWhatItCannotRedo(t *testing.T) {
	n := newNode(t, following)
	n.Hook("update", "cfn-signal --success true --id n1 --stack "+fakecloud.Stack+" --resource Node --url "+n.Cloud.URL)
	n.once(0)
	n.Expect(0, n.Tool("cfn-signal", "--success", "false", "--id", "n1")...)
	n.Write("node.json", n.document("2"))
	assert.NotContains(t, n.Expect(0, "retry").Stdout, "failed")
	n.is("ok")
}

func TestDismissRunsNothing(t *testing.T) {
	n := newNode(t, following)
	n.Write("no-base", "")
	n.once(1)
	n.remove("no-base")
	n.Expect(0, "retry", "--dismiss")
	n.ran("base1")
}
