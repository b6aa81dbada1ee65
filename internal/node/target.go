package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Target is a stack, and how to call CloudFormation about it.
type Target struct {
	Stack, Region, URL    string
	Credentials           awsenv.Credentials
	HTTPProxy, HTTPSProxy string
}

// OwnTarget is for hpc-agent's own commands, which find what they are not told as the AWS CLI does.
func (n *Node) OwnTarget() Target {
	init := n.Settings.Init
	return Target{
		Stack: init.Stack, Region: n.Settings.Region, URL: init.URL,
		Credentials: awsenv.Credentials{Role: init.Role, Discover: true},
	}
}

// OnEC2 reports whether reading the target's metadata relies on instance metadata.
func (n *Node) OnEC2(target Target) bool {
	return n.Settings.Metadata == "" && target.Stack != "" && target.Credentials.NeedIMDS()
}

func (n *Node) network(target Target) awsenv.Network {
	network := n.Network(target.Region)
	network.HTTPProxy, network.HTTPSProxy = target.HTTPProxy, target.HTTPSProxy
	return network
}

// Client returns a CloudFormation client that logs its retries to log.
func (n *Node) Client(ctx context.Context, target Target, log *zap.SugaredLogger) (*cfnapi.Client, error) {
	if target.Credentials.Discover {
		if err := n.discover(ctx, &target); err != nil {
			return nil, err
		}
	}
	endpoint, err := cfnapi.Endpoint(target.Region, target.URL)
	if err != nil {
		return nil, err
	}
	client := n.unsignedClient(target, log)
	client.Endpoint = endpoint
	client.Signer, err = target.Credentials.Signer(n.network(target), n.IMDS)
	return client, err
}

func (n *Node) unsignedClient(target Target, log *zap.SugaredLogger) *cfnapi.Client {
	return &cfnapi.Client{HTTP: n.network(target).Client(), Policy: cfnapi.Policy(log), Wire: n.Logs.Wire}
}

func (n *Node) discover(ctx context.Context, target *Target) (err error) {
	if arn := strings.Split(target.Stack, ":"); len(arn) == 6 {
		target.Region = cmp.Or(target.Region, arn[3])
	}
	if target.Region, err = n.network(*target).FindRegion(ctx, n.IMDS); err != nil || target.URL != "" {
		return err
	}
	loaded, err := n.network(*target).Config(ctx, n.IMDS)
	if err != nil {
		return err
	}
	target.URL, err = awsenv.CloudFormationEndpoint(loaded)
	return err
}

// Source is the document that stands in for CloudFormation if there is one, and otherwise the stack.
func (n *Node) Source(ctx context.Context, target Target, log *zap.SugaredLogger) (metadata.Source, error) {
	if n.Settings.Metadata != "" {
		return n.document(log), nil
	}
	stack, err := n.stack(ctx, target, log)
	if err != nil {
		return nil, err
	}
	return stack, nil
}

// ClustersOwn reports whether a resource is one of ParallelCluster's launch templates, on a node that also has a document.
// The node boots and gets the cluster's updates from it, so a site's document must not answer for it.
func (n *Node) ClustersOwn(target Target, resource string) bool {
	launchTemplate := resource == "HeadNodeLaunchTemplate" || strings.HasPrefix(strings.TrimPrefix(resource, "LoginNode"), "LaunchTemplate")
	return launchTemplate && target.Stack != "" && n.Settings.FollowsSharedDocument() && n.passDocument() == "" && n.Settings.Paths.IsParallelCluster()
}

// SourceOf is Source for one resource, which may be the cluster's own.
func (n *Node) SourceOf(ctx context.Context, target Target, resource string, log *zap.SugaredLogger) (metadata.Source, error) {
	if !n.ClustersOwn(target, resource) {
		return n.Source(ctx, target, log)
	}
	stack, err := n.stack(ctx, target, log)
	if err != nil {
		return nil, err
	}
	s, _ := n.Store.Load(ctx)
	return &metadata.CopyOrStack{Copy: n.document(log), Stack: stack, IsCopy: s.Passes[state.ClusterHookFeed].FromDocument()}, nil
}

// passDocument is the document as the pass saw it, for a command in a hook.
func (n *Node) passDocument() string {
	if pass, inside := Enclosing(); inside && n.Settings.Metadata == os.Getenv(config.MetadataVariable) {
		return pass.Document()
	}
	return ""
}

func (n *Node) document(log *zap.SugaredLogger) *metadata.Stored {
	access := n.Access()
	access.Log = log
	if seen := n.passDocument(); seen != "" {
		access.Named = seen // the pass has checked the original
		return metadata.Open(seen, access)
	}
	return metadata.Open(n.Settings.Metadata, access)
}

func (n *Node) stack(ctx context.Context, target Target, log *zap.SugaredLogger) (*metadata.Stack, error) {
	if target.Stack == "" {
		return nil, fault.Inputf("give --stack and --resource, or --metadata")
	}
	client, err := n.Client(ctx, target, log)
	if err != nil {
		return nil, err
	}
	return &metadata.Stack{Client: client, Name: target.Stack}, nil
}

// Access is what reading a stored document needs.
func (n *Node) Access() metadata.Access {
	storage := sharedstore.Access{Network: n.Network(n.Settings.Region), IMDS: n.IMDS, Log: n.Logs.Agent}
	return metadata.Access{Access: storage, Named: n.Settings.TrustedMetadata, Values: n.values, Node: n.FleetID}
}

// Fetched is one resource's metadata, ready to be applied or shown.
type Fetched struct {
	metadata.Snapshot
	// Stack is the stack's name, or "" for a document.
	Stack string
	// Followed is false for a file or stdin that no hook can be watching.
	Followed bool
	// BesideDocument is ParallelCluster's own Metadata on a node that follows a document. It is no version of that node.
	BesideDocument bool
	Target         Target
	// Version is that of the Reading.
	Version string
	// Verbatim is a JSON document as the Python cfn-init takes it, in which nothing counts as a function.
	Verbatim bool
}

// ErrNoMetadata is a resource without Metadata.
var ErrNoMetadata = errors.New("does not specify any metadata")

// Fetch reads one resource from the Source.
func (n *Node) Fetch(ctx context.Context, target Target, resource string) (Fetched, error) {
	source, err := n.SourceOf(ctx, target, resource, n.Logs.Init)
	if err != nil {
		return Fetched{}, err
	}
	reading, err := source.Read(ctx, resource)
	if err != nil {
		return Fetched{}, err
	}
	if reading.Rollout != "" {
		n.Logs.Init.Infof("Note: %s", reading.Rollout)
	}
	snapshot := reading.Snapshots[resource]
	if snapshot.Metadata == nil {
		return Fetched{}, fault.Inputf("%s %w", cmp.Or(resource, snapshot.Resource), ErrNoMetadata)
	}
	beside := n.Settings.BesideDocument(reading.Stack)
	return Fetched{Snapshot: snapshot, Stack: reading.Stack, Followed: true, BesideDocument: beside, Target: target, Version: reading.Version}, nil
}
