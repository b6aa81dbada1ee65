package bundle_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCommandsTextAndOutputNeedAFlag(t *testing.T) {
	n := newNode(t)
	n.Configure("metadata: node.yaml")
	n.Write("private", "PRINTED\n")
	const document = `
AWS::CloudFormation::Init:
  config:
    commands:
      a: {command: "set -x; true $(cat private $NODE/private)", test: "cat $NODE/private"}
      b: {command: "cat $NODE/private; false", ignoreErrors: true}
      c: {command: ": TYPED\ncat $NODE/private $NODE/private; exit 7"}
`
	n.Write("node.yaml", document)
	n.Write("cfn/cfn-hup.conf", "[main]\nstack=demo\nverbose=true\n")
	n.Write("cfn/hooks.conf", "[update]\n#action=: TYPED\ntriggers=post.add,post.update\n"+
		"action=: TYPED; cat $NODE/private\n\n  PATH=$PATH:TYPED\n  [ TYPED ]\n  exit 3\npath=Resources.Node.Metadata\n")
	n.Expect(1, "once", "--skip", "install")
	n.Run("cfn-hup", "--no-daemon")
	n.Write("log/parallelcluster/pcluster-check-update.log", "PRINTED by Chef\n")
	n.Write("journal", "2026-01-01T00:00:00+0000 node hpc-agent[1]: Bootstrap failed: exit status 7: PRINTED\n    PRINTED\n")

	u := take(n)
	u.lacks(t, "PRINTED", "TYPED")
	for name, texts := range map[string][]string{
		"manifest.json": {"--with-output"}, "status.json": {"config/commands/c", "exit status 7"},
		"history.json": {"exit status 3"}, "doctor.json": {"exit status 7"},
		"config/hooks.conf":     {"triggers=post.add,post.update\naction=[left out]\n", "\npath=Resources.Node.Metadata\n"},
		"logs/cfn-init.log":     {"Command a succeeded", "Command c ([left out]) failed", "Command c failed: exit status 7", "BUILD FAILED!"},
		"logs/cfn-init-cmd.log": {"] Command c\n", "Exited with error code 7"},
		"logs/cfn-hup.log":      {"Running action for update", "Action for update exited with 3"},
		"logs/journal.log":      {"Bootstrap failed: [left out]\n"},
	} {
		for _, text := range texts {
			assert.Contains(t, u.texts[name], text, name)
		}
	}

	whole := take(n, "--with-output")
	for _, name := range []string{"status.json", "history.json", "doctor.json", "logs/cfn-init-cmd.log", "logs/cfn-hup.log", "logs/journal.log"} {
		assert.Contains(t, whole.texts[name], "PRINTED", name)
	}
	assert.Contains(t, whole.texts["config/hooks.conf"], "action=: TYPED")
}
