package node

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
)

// SignalResource signals a resource of the target's stack. It fills an empty signal.ID in with this node's.
func (n *Node) SignalResource(ctx context.Context, target Target, resource string, signal *cfnapi.Signal) error {
	client, err := n.Client(ctx, target, n.Logs.Init)
	if err != nil {
		return err
	}
	if signal.ID == "" && target.Credentials.NeedIMDS() {
		// An Auto Scaling group counts only instance ids, and the call cannot do without IMDS anyway.
		if signal.ID, err = n.IMDS.InstanceID(ctx); err != nil {
			return err
		}
	} else if signal.ID == "" {
		signal.ID = n.SignalID(ctx, true)
	}
	n.Logs.Init.Debugf("Signaling resource %s in stack %s with unique ID %s and status %s", resource, target.Stack, signal.ID, signal.Status())
	err = client.SignalResource(ctx, target.Stack, resource, *signal)
	// The reply to an earlier try was lost. The API has no code for this.
	if refusal, ok := errors.AsType[*cfnapi.Error](err); ok && strings.HasPrefix(refusal.Message, "Signal with ID") && strings.Contains(refusal.Message, "already exists") {
		n.Logs.Init.Infof("CloudFormation has this signal already: %v", err)
		return nil
	}
	return err
}

// SignalHandle signals a wait condition. Of the target, only the region and the proxies matter.
func (n *Node) SignalHandle(ctx context.Context, target Target, handle string, signal cfnapi.Signal) error {
	n.Logs.Init.Debugf("Signaling wait condition %s with unique ID %s and status %s", handle, signal.ID, signal.Status())
	return n.unsignedClient(target, n.Logs.Init).SignalHandle(ctx, handle, signal)
}

// SignalID is the instance id, or failing that the fully qualified host name.
func (n *Node) SignalID(ctx context.Context, askIMDS bool) string {
	if askIMDS {
		if id, err := n.IMDS.Briefly().InstanceID(ctx); err == nil {
			return id
		}
	}
	host, _ := os.Hostname()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host)
	for _, address := range addresses {
		names, _ := net.DefaultResolver.LookupAddr(ctx, address)
		for _, name := range names {
			if strings.HasPrefix(name, host+".") {
				return strings.TrimSuffix(name, ".")
			}
		}
	}
	return host
}
