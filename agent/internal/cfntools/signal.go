package cfntools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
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
	err = f.send(ctx, n, state.SignalTarget(f.Stack, f.resource), func(ctx context.Context) error {
		return n.SignalResource(ctx, *f.Target, f.resource, &f.signal)
	})
	if f.ignoreSettled && cfnapi.IsSettled(err) {
		n.Logs.Init.Infof("The stack has settled, and needs no signal: %v", err)
		return nil
	}
	return signalError(n, err)
}

// send records a FAILURE, or a signal that did not arrive, as the script that sent it may well exit 0.
// The error is that of the delivery.
func (f *signalFlags) send(ctx context.Context, n *node.Node, target state.Target, deliver func(context.Context) error) (undelivered error) {
	n.KnownAs(n.ID(ctx, false))
	engine, attempt := change.NewEngine(n), &state.Attempt{Target: target}
	outcome := engine.Run(ctx, change.Change{Attempt: attempt, Instant: true, Apply: func(ctx context.Context) error {
		undelivered = deliver(ctx)
		attempt.SignalID = n.Masker.Mask(f.signal.ID)
		// A node that joins a settled stack is no less healthy.
		if undelivered != nil && !cfnapi.IsSettled(undelivered) {
			return fmt.Errorf("could not signal %s to %s: %w", f.signal.Status(), target.Subject(), undelivered)
		}
		if f.signal.Success {
			return nil
		}
		// Scripts give a failed command's output as the reason.
		reason := fault.Private{Text: ": " + cmp.Or(f.signal.Reason, "no reason was given")}
		return fault.WithPrivate(fmt.Errorf("signalled FAILURE to %s", target.Subject()), reason)
	}})
	if errors.Is(outcome.Failure, state.ErrOldLoop) {
		return outcome.Failure
	}
	n.WarnIfUnsaved(outcome.Unsaved)
	engine.Report(ctx)
	return undelivered
}

func (f *signalFlags) signalHandle(ctx context.Context, n *node.Node, c *call) error {
	handle, err := cfnapi.HandleURL(c.operands[0])
	if err != nil {
		return err
	}
	if f.signal.ID == "" {
		f.signal.ID = n.SignalID(ctx, true)
	}
	err = f.send(ctx, n, state.SignalTarget(handle, ""), func(ctx context.Context) error { return n.SignalHandle(ctx, *f.Target, handle, f.signal) })
	if err != nil {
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
