package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPasswordParametersAreSentAsNoEcho(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.edit("ros.yaml", "!Ref Login", "!Sub ['${Login}${End}', {End: !Select [!Ref Nodes, [a, b, c]]}]")
	u.do(0, "create demo -f ros.yaml --param Login="+password)
	sent := parse(t, cloud.Requests("CreateStack")[0].Get("TemplateBody")).Get("Parameters")
	assert.Equal(t, "true", sent.Get("Login", "NoEcho").OneLine())
	assert.Nil(t, sent.Get("Nodes", "NoEcho"))
	assert.Nil(t, sent.Get("Note", "NoEcho"))
}

func TestROSRequestsFollowTheSDK(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC+" --no-rollback")
	u.do(0, updateEHPC+" --param Description=later")
	assert.Equal(t, "true", cloud.Requests("CreateStack")[0].Get("DisableRollback"))
	assert.False(t, cloud.Requests("UpdateStack")[0].Has("DisableRollback"))
	assert.Equal(t, "Original", cloud.Requests("GetTemplate")[0].Get("TemplateStage"))
}
