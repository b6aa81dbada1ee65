package cfntools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

type signalFlags struct {
	*node.Target
	signal        cfnapi.Signal
	resource      string
	exitCode      int64
	ignoreSettled bool
}

func defineSignal(o *options) command {
	f := &signalFlags{Target: defineTarget(o, "", ""), signal: cfnapi.Signal{Success: true}}
	o.StringVar(&f.resource, "resource", "", "signal the resource with this logical `ID`")
	o.FuncP("success", "s", "whether to signal success: `true|false` (default true)", func(text string) error {
		if f.signal.Success = text == "true"; !f.signal.Success && text != "false" {
			return errors.New("not a choice")
		}
		return nil
	})
	o.FuncP("exit-code", "e", "signal failure unless `N` is 0", func(text string) (err error) {
		f.exitCode, err = strconv.ParseInt(strings.TrimSpace(text), 0, 64)
		return err
	})
	o.StringVarP(&f.signal.ID, "id", "i", "", "the signal's unique `ID` (default: the instance id)")
	o.StringVarP(&f.signal.Reason, "reason", "r", "", "a `REASON`, for a wait condition")
	o.StringVarP(&f.signal.Data, "data", "d", "", "`DATA` for a wait condition")
	o.BoolVar(&f.ignoreSettled, "ignore-settled", false, "succeed if the stack has finished and takes no more signals")
	o.added = append(o.added, "ignore-settled")
	return f.run
}

func (f *signalFlags) run(ctx context.Context, c *call) error {
	// This may be the one message that explains a broken config file, so that must not stop it.
	n, err := c.open(node.Logging{Verbose: true})
	if err != nil {
		fmt.Fprintf(c.stderr, "Warning: %v\n", n.Masker.Error(err))
	}
	n.Masker.Add(f.Credentials.SecretKey)
	f.Region = strings.ToLower(f.Region)
	f.signal.Success = f.signal.Success && f.exitCode == 0

	hasHandle := len(c.operands) > 0 && c.operands[0] != ""
	switch {
	case hasHandle && f.resource != "":
		return usage("Cannot specify both a WaitConditionHandle URL and a logical resource id")
	case hasHandle:
		return f.signalHandle(ctx, n, c)
	case f.resource == "":
		return usage("No WaitConditionHandle URL or logical resource id specified")
	case f.Stack == "":
		return usage("You must specify a stack name when signaling a resource")
	}
	err = n.SignalResource(ctx, *f.Target, f.resource, f.signal)
	settled := cfnapi.IsSettled(err)
	if settled {
		f.record(ctx, n, backlog.SignalWork(f.Stack, f.resource), nil) // a node that joins later is no less healthy
	} else {
		f.record(ctx, n, backlog.SignalWork(f.Stack, f.resource), err)
	}
	if f.ignoreSettled && settled {
		n.Logs.Init.Infof("The stack has settled, and needs no signal: %v", err)
		return nil
	}
	return signalError(n, err)
}

// record keeps a FAILURE, or a signal that did not arrive. The script that sent it may well exit 0.
func (f *signalFlags) record(ctx context.Context, n *node.Node, work record.Work, undelivered error) {
	var failure error
	if undelivered != nil {
		failure = fmt.Errorf("could not signal %s to %s: %w", f.signal.Status(), work.Subject(), undelivered)
	} else if !f.signal.Success {
		// Scripts give a failed command's output as the reason.
		reason := fault.Private{Text: ": " + cmp.Or(f.signal.Reason, "no reason was given")}
		failure = fault.WithPrivate(fmt.Errorf("signalled FAILURE to %s", work.Subject()), reason)
	}
	n.WarnIfUnsaved(backlog.Open(ctx, n).End(ctx, backlog.Enclosed(n, work), failure))
	status.ReportOnce(ctx, n, nil)
}

func (f *signalFlags) signalHandle(ctx context.Context, n *node.Node, c *call) error {
	handle, err := cfnapi.HandleURL(c.operands[0])
	if err != nil {
		return err
	}
	if f.signal.ID == "" {
		f.signal.ID = n.SignalID(ctx, true)
	}
	err = n.SignalHandle(ctx, *f.Target, handle, f.signal)
	if f.record(ctx, n, backlog.SignalWork(handle, ""), err); err != nil {
		return signalError(n, err)
	}
	fmt.Fprintln(c.stdout, "CloudFormation signaled successfully with status", f.signal.Status())
	return nil
}

func signalError(n *node.Node, err error) error {
	if err == nil {
		return nil
	}
	err = prefixed{"Error signaling CloudFormation", err}
	n.Logs.Init.Error(err)
	return err
}
