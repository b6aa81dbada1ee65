package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// cloud checks the way to the metadata, from the nearest link to the farthest.
func (e *exam) cloud(ctx context.Context) {
	if location := e.node.Settings.Metadata; location != "" {
		e.skipCloud("the metadata comes from " + location)
		source := metadata.Open(location, e.node.Access())
		e.add("metadata", e.document(ctx, source))
		e.resources(ctx, source)
		return
	}
	if e.target.Stack == "" {
		e.skipCloud("no stack is configured")
		return
	}
	client, err := e.node.Client(ctx, e.target, nil)
	if client == nil {
		e.add("endpoint", failed(err, "correct region or url in the configuration"))
		return
	}
	network := e.node.Network(e.target.Region)
	e.add("proxy", proxy(ctx, network, client.Endpoint))
	e.reach(ctx, network, client)

	client.Policy.Attempts, client.Policy.Patience = 2, patience
	e.add("permission", e.permission(ctx, client, err))
	e.resources(ctx, &metadata.Stack{Client: client, Name: e.target.Stack})
}

func (e *exam) skipCloud(reason string) {
	for _, name := range []string{"proxy", "ca", "endpoint", "clock", "permission"} {
		e.add(name, skipped(reason))
	}
}

func proxy(ctx context.Context, network awsenv.Network, endpoint string) Check {
	const fix = "correct https_proxy (ParallelCluster sets it in /etc/profile.d/proxy.sh), or add the endpoint to no_proxy"
	target, _ := url.Parse(endpoint)
	through, err := network.Proxy(target)
	if err != nil {
		return failed(err, fix)
	} else if through == nil {
		return passed("none is used")
	}
	address := net.JoinHostPort(through.Hostname(), cmp.Or(through.Port(), through.Scheme))
	connection, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return failed(fmt.Errorf("cannot reach the proxy %s: %w", through.Host, err), fix)
	}
	_ = connection.Close()
	return passed("%s", through.Host)
}

// reach makes one unsigned request, from which the ca, endpoint and clock checks all learn.
func (e *exam) reach(ctx context.Context, network awsenv.Network, client *cfnapi.Client) {
	bundle := cmp.Or(network.CABundle(), "the system's")
	ca, endpoint, clock := passed("%s", bundle), Check{}, skipped("the endpoint did not tell the time")
	if _, err := network.Roots(); err != nil {
		ca = failed(err, "point AWS_CA_BUNDLE, REQUESTS_CA_BUNDLE or CA_OVERRIDE at a PEM file, or unset it")
	}
	if blocked, is := e.blocker("proxy"); is {
		endpoint = blocked
	} else if date, err := probe(ctx, client); err == nil {
		endpoint = passed("%s", client.Endpoint)
		if !date.IsZero() {
			clock = skew(time.Since(date))
		}
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		endpoint, clock = skipped("mend the clock check first"), failed(err, clockFix)
	} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		ca = failed(fmt.Errorf("%s is not trusted by the CA bundle (%s): %w", client.Endpoint, bundle, err),
			"put the authority of the region, or of a proxy that opens TLS, in "+e.node.Settings.Paths.Cfn+"/ca-override.pem")
	} else {
		endpoint = failed(err, "check region and url, and that the subnet has a NAT gateway, a proxy or a CloudFormation VPC endpoint")
	}
	if ca.State == Failed && endpoint.State != OK {
		endpoint = skipped("mend the ca check first")
	}
	e.add("ca", ca)
	e.add("endpoint", endpoint)
	e.add("clock", clock)
}

func probe(ctx context.Context, client *cfnapi.Client) (date time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, client.Endpoint, nil)
	if err != nil {
		return date, err
	}
	response, err := client.HTTP.Do(request)
	if err != nil {
		return date, err
	}
	defer response.Body.Close()
	date, _ = http.ParseTime(response.Header.Get("Date"))
	return date, nil
}

const clockFix = "set the clock (chronyc makestep), and keep chronyd running"

func skew(ahead time.Duration) Check {
	const tolerated = 5 * time.Minute
	if ahead = ahead.Round(time.Second); ahead.Abs() >= tolerated {
		return failed(fmt.Sprintf("the clock differs from the endpoint's by %s, so signed requests are refused", ahead.Abs()), clockFix)
	}
	return passed("within %s of the endpoint's", ahead.Abs()+time.Second)
}

func (e *exam) permission(ctx context.Context, client *cfnapi.Client, credentialsError error) Check {
	if credentialsError != nil {
		return failed(credentialsError, "correct the credential file")
	}
	if check, blocked := e.blocker("imds", "role", "proxy", "ca", "endpoint", "clock"); blocked {
		return check
	}
	resources := append(e.hooks.Resources(), e.node.Settings.Init.Resource)
	if resources[0] == "" {
		return skipped("no resource is configured")
	}
	_, err := client.Describe(ctx, e.target.Stack, resources[0])
	if refusal, ok := errors.AsType[*cfnapi.Error](err); err == nil || ok && refusal.Code == "ValidationError" {
		return passed("DescribeStackResource is allowed on %s", metadata.StackName(e.target.Stack))
	}
	return failed(err, "allow cloudformation:DescribeStackResource on the stack for the role or keys in use; "+
		"without either, the instance must belong to the stack")
}

func (e *exam) document(ctx context.Context, source *metadata.Stored) Check {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	reading, err := source.Read(ctx)
	if err != nil {
		return failed(err, "mount the share or allow s3:GetObject, and publish the document with `hpc-agent fleet publish`")
	}
	if reading.Rollout != "" {
		return passed("%s", reading.Rollout)
	}
	return passed("version %s", reading.Version)
}

func (e *exam) resources(ctx context.Context, source metadata.Source) {
	skip, blocked := e.blocker("imds", "role", "proxy", "ca", "endpoint", "clock", "permission", "metadata")
	if init := e.node.Settings.Init; init.Resource != "" && !blocked {
		check := passed("%s", init.Resource)
		own := source
		if stack, ok := source.(*metadata.Stack); ok {
			own = &metadata.Stack{Client: stack.Client, Name: cmp.Or(init.Stack, stack.Name)}
		}
		if _, err := own.Read(ctx, init.Resource); err != nil {
			check = failed(err, "correct init.stack and init.resource in the config file")
		}
		e.add("init", check)
	}
	for _, h := range e.hooks.Hooks {
		check, setting, title := skip, "the hook's path", ""
		if h.Name == state.ConfigSetsHook {
			setting, title = "init.resource", "resource"
		}
		if !blocked {
			check = passed("%s", h.Path)
			reading, err := e.read(ctx, source, h)
			present := false
			if err == nil {
				present, err = h.Finds(reading)
			}
			if err != nil {
				check = failed(fmt.Errorf("hook %s: %w", h.Name, err), "correct "+setting+": it must name a resource by its logical id in this stack")
			} else if !present {
				check = passed("%s holds nothing at present", h.Path)
			}
		}
		check.title = title
		e.add("resource:"+h.Name, check)
	}
}

// read looks where the loop would. Beside a document, that may be the stack for ParallelCluster's own hook.
func (e *exam) read(ctx context.Context, source metadata.Source, h hup.ConfiguredHook) (_ metadata.Reading, err error) {
	if h.Name == state.ClusterUpdate && e.hooks.Apart(e.node) {
		if source, err = e.hooks.Source(ctx, e.node, state.ClusterHookFeed, e.node.Logs.Agent); err != nil {
			return metadata.Reading{}, err
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 3*patience)
		defer cancel()
	}
	return source.Read(ctx, h.Resource())
}
