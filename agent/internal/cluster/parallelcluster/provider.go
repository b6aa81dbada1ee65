// Package parallelcluster provisions AWS ParallelCluster clusters through CloudFormation. A stack of
// ours, the wrapper, holds a Custom::PclusterCluster; its provider makes a second stack, the cluster.
package parallelcluster

import (
	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

const (
	clusterType = "Custom::PclusterCluster"
	stackType   = "AWS::CloudFormation::Stack"
	// The logical ids in a rendered template, which are those of AWS's own examples.
	clusterID  = "PclusterCluster"
	providerID = "PclusterClusterProvider"
	// rollbackProperty decides whether the cluster's own stack is rolled back. The provider refuses it in an update.
	rollbackProperty = "RollbackOnFailure"
	// wrapperSuffix follows a cluster's name in that of its wrapper.
	wrapperSuffix = "-hpc-agent"
)

// Settings say how a configuration is wrapped. A nil one keeps what is deployed, or the default.
type Settings struct {
	Version, ServiceToken, LambdaRole      *string
	DeletionPolicy, ValidationFailureLevel *string
	IAMPolicies, SuppressValidators        []string
}

// Options configure a Provider.
type Options struct {
	Settings
	// Bucket takes templates that are too large to send inline.
	Bucket string
	// NodeRegion is the region of the node that this runs on, if any.
	NodeRegion string
	// NodeDNA is where that node has its dna.json.
	NodeDNA string
	// StopFleet stops the compute fleet for an update. SendAnyway sends one that is expected to be refused.
	StopFleet, SendAnyway bool
}

// Provider implements cluster.Provider.
type Provider struct {
	env     cluster.Env
	options Options

	// These are set by connect.
	config aws.Config
	api    awsenv.API
	stacks cloudformation.Client
}

// New makes no request, and looks for no credentials.
func New(env cluster.Env, options Options) *Provider {
	return &Provider{env: env, options: options}
}
