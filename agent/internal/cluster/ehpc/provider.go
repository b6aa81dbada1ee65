// Package ehpc provisions Alibaba Cloud E-HPC clusters through ROS, and resizes them through E-HPC.
package ehpc

import (
	"github.com/aliyun/credentials-go/credentials/providers"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
)

const (
	clusterType = "ALIYUN::EHPC::Cluster"
	// clusterID is the logical id in a rendered template.
	clusterID = "Cluster"
)

// The environment variables that stand in for flags.
const (
	RegionVariable       = "ALIBABA_CLOUD_REGION_ID"
	ROSEndpointVariable  = "HPC_AGENT_ROS_ENDPOINT"
	EHPCEndpointVariable = "HPC_AGENT_EHPC_ENDPOINT"
)

// AccountTypeVariable is Domestic or International, as for Alibaba Cloud's Terraform provider.
const AccountTypeVariable = "ALIBABA_CLOUD_ACCOUNT_TYPE"

// Options configure a Provider. An endpoint is a host or a URL.
type Options struct {
	ROSEndpoint, EHPCEndpoint string
}

// Provider implements cluster.Provider.
type Provider struct {
	env     cluster.Env
	options Options

	// These are set by connect.
	region     string
	ros, ehpc  service
	credential providers.CredentialsProvider
}

// New makes no request, and looks for no credentials.
func New(env cluster.Env, options Options) *Provider {
	return &Provider{env: env, options: options}
}
