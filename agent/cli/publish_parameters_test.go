package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAParameterFileIsNotPublishedByMistake(t *testing.T) {
	t.Parallel()
	for _, parameters := range []string{
		`{"Parameters": {"Site": "lab"}, "Tags": {"Team": "hpc"}}`,
		`{"Parameters": [{"ParameterKey": "Site", "ParameterValue": "lab"}]}`,
		"Parameters:\r\n  Site: lab\r\n",
	} {
		n := templateNode(t, parameters)
		assert.Contains(t, publishTemplate(n, 2).Stderr, "--params", parameters)
		assert.NoFileExists(t, n.Path("published.json"))

		publishTemplate(n, 0, "--replace")
		n.Write("t.yaml", "Parameters: {Site: other}")
		publishTemplate(n, 0)
		assert.Contains(t, n.Read("published.json"), "other")
	}
	for _, forHooks := range []string{"{}", "Release: one", "Release: one\nParameters: {Site: lab}"} {
		publishTemplate(templateNode(t, forHooks), 0)
	}
}
