package cluster_test

import "testing"

func TestANamedEndpointOutranksFIPSAndDualStack(t *testing.T) {
	u, _ := onAWS(t)
	u.Setenv("AWS_USE_FIPS_ENDPOINT=true", "AWS_USE_DUALSTACK_ENDPOINT=true")
	u.do(0, "create demo -f slurm.yaml", "CREATE_COMPLETE")
}

// Go takes a proxy without a scheme, and uses none for loopback. Alibaba Cloud's library would refuse it.
func TestAlibabasLibraryDoesNotChooseTheProxy(t *testing.T) {
	u, _ := onAlibaba(t)
	u.Setenv("HTTP_PROXY=127.0.0.1:1", "NO_PROXY=", "no_proxy=")
	u.do(0, createEHPC, "CREATE_COMPLETE")
}
