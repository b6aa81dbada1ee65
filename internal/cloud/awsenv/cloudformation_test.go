package awsenv_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

const endpointProfiles = `[default]
[profile fips]
use_fips_endpoint = true
[profile all]
endpoint_url = http://profile
[profile each]
endpoint_url = http://profile
services = s
[services s]
cloudformation =
  endpoint_url = http://section
`

func TestCloudFormationsEndpointFollowsTheSettings(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(file, []byte(endpointProfiles), 0o600))
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	t.Setenv("AWS_CONFIG_FILE", file)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	const plain, fips = "https://cloudformation.us-east-2.amazonaws.com/", "https://cloudformation-fips.us-east-2.amazonaws.com/"
	// own is for hpc-agent's commands, and tools for the cfn-* ones where that differs.
	for variables, want := range map[string]struct{ own, tools string }{
		"":                                {own: plain},
		"AWS_USE_FIPS_ENDPOINT=True":      {own: fips},
		"AWS_USE_DUALSTACK_ENDPOINT=true": {own: "https://cloudformation.us-east-2.api.aws/"},
		"AWS_USE_FIPS_ENDPOINT=true AWS_USE_DUALSTACK_ENDPOINT=true": {own: "https://cloudformation-fips.us-east-2.api.aws/"},
		"AWS_USE_FIPS_ENDPOINT=true AWS_REGION=us-gov-west-1":        {own: "https://cloudformation.us-gov-west-1.amazonaws.com/"},
		"AWS_PROFILE=fips": {fips, plain},
		"AWS_PROFILE=fips AWS_USE_FIPS_ENDPOINT=false": {own: plain},
		"AWS_PROFILE=all":  {"http://profile", plain},
		"AWS_PROFILE=each": {"http://section", plain},
		"AWS_PROFILE=each AWS_ENDPOINT_URL=http://any":                           {"http://any", plain},
		"AWS_ENDPOINT_URL=http://any AWS_ENDPOINT_URL_CLOUDFORMATION=http://own": {"http://own", plain},
		"AWS_PROFILE=each AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true":              {own: plain},
		"AWS_ENDPOINT_URL=http://any AWS_USE_FIPS_ENDPOINT=true":                 {"http://any", fips},
	} {
		t.Run(variables, func(t *testing.T) {
			for variable := range strings.FieldsSeq("AWS_REGION=us-east-2 AWS_EC2_METADATA_DISABLED=true " + variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			loaded, err := awsenv.Network{}.Config(t.Context(), awsenv.NewIMDS(nil, nil))
			require.NoError(t, err)
			own, err := awsenv.CloudFormationEndpoint(loaded)
			require.NoError(t, err)
			assert.Equal(t, want.own, own)
			tools, err := awsenv.RegionalCloudFormation(loaded.Region)
			require.NoError(t, err)
			assert.Equal(t, cmp.Or(want.tools, want.own), tools)
		})
	}
}
