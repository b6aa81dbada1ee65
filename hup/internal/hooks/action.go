package hooks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

const (
	// maxVariable is the most that Linux passes in one environment variable, name included.
	maxVariable = 128<<10 - 1
	// maxLoggedOutput keeps a hook that prints without end from rotating every other line out of the log.
	maxLoggedOutput = 1 << 20
)

// action is one run of a hook.
type action struct {
	*pass
	hook     hook.Hook
	watched  hook.Path
	snapshot metadata.Snapshot
	change   change
	input    string
	result   *record.HookResult
}

func (a action) run(ctx context.Context) error {
	log := a.Log.With("hook", a.hook.Name)
	a.announce(log)
	begun, err := a.begin()
	if err != nil {
		return fmt.Errorf("the action for %s waits until state can be saved: %w", a.hook.Name, err)
	}
	if a.document == nil && a.Reading.Document != nil {
		a.document, _ = a.Reading.Document.MarshalJSON()
	}
	exchange, err := hook.NewExchange(a.Track.Exchanges, a.hook.Name, a.document)
	defer exchange.Remove()
	if err != nil {
		return fmt.Errorf("the action for %s waits until its document can be saved: %w", a.hook.Name, err)
	}
	exchange.ShareWith(ctx, a.Runner, a.hook.RunAs)
	log.Infof("Running action for %s", a.hook.Name)
	log.Infof("Applying version %s", a.Reading.Version)
	a.result.State, a.result.LastRun, a.result.Seconds, a.result.Unfinished = record.Running, a.now(), 0, true
	if a.actions++; (a.actions-1)%a.stride() == 0 {
		a.summary.Process = proc.Self()
		a.publish()
		a.summary.Process = proc.ID{}
	}
	a.Observe(ctx, *a.result)

	if err = a.execute(ctx, log, begun.Tag, exchange); err == nil {
		err = a.Flush(ctx)
	}
	a.result.Seconds = a.now().Sub(a.result.LastRun).Seconds()
	begun.Tag = ""
	if err == nil {
		a.succeeded(log, begun, exchange)
	} else {
		a.failed(ctx, log, begun, err)
	}
	a.describe(a.result, a.store.Pending[a.hook.Key()])
	defer func() { a.Observe(ctx, *a.result) }()
	if err = a.store.saveHook(a.hook.Key(), a.stride()); err != nil && a.result.State == record.Current {
		a.result.State, a.result.Unfinished = record.Waiting, true // the disk still has the attempt
	}
	return err
}

func (a action) announce(log *zap.SugaredLogger) {
	switch a.change.trigger {
	case hook.PostAdd:
		log.Infof("Previous state not found; action for %s will be run", a.hook.Name)
	case hook.PostRemove:
		log.Infof("Path %s was removed; action for %s will be run", a.hook.Path, a.hook.Name)
	default:
		log.Infof("Data has changed from previous state; action for %s will be run", a.hook.Name)
	}
}

func (a action) begin() (*attempt, error) {
	key := a.hook.Key()
	begun := &attempt{}
	if earlier := a.store.Pending[key]; earlier != nil && earlier.Input == a.input {
		begun = earlier
	} else if earlier != nil {
		begun.Lost = earlier.Lost
	}
	begun.Base, begun.Old, begun.New = digest(a.store.Values.Get(key)), a.change.from, a.change.to
	begun.Input, begun.Tag = a.input, rand.Text()
	a.store.Pending[key] = begun
	return begun, a.store.saveHook(key, a.stride())
}

func (a action) execute(ctx context.Context, log *zap.SugaredLogger, tag string, exchange hook.Exchange) error {
	command := proc.Command{
		Args: proc.Shell(a.hook.Action), User: a.hook.RunAs, Env: a.environment(log, exchange), Tag: tag, ResetScheduling: a.ResetScheduling,
	}
	if log.Level() == zap.DebugLevel {
		output := &logs.Lines{Limit: maxLoggedOutput, Emit: func(line string) {
			log.Debugf("Action for %s output: %s", a.hook.Name, line)
		}}
		defer output.Flush()
		command.Output = output
	}
	return a.Runner.Run(ctx, command)
}

func (a action) environment(log *zap.SugaredLogger, exchange hook.Exchange) []string {
	unwanted := lownoise.GoVariables()
	for _, kind := range []string{hook.LastUpdated, hook.PhysicalID, hook.MetadataKind} {
		unwanted = append(unwanted, "CFN_OLD_"+kind, "CFN_NEW_"+kind)
	}
	env := append(proc.Without(proc.Environ(), unwanted...), a.Env...)
	add := func(name string, value *jsondoc.Value) {
		if value.Empty() {
			return
		}
		if entry := name + "=" + a.watched.Variable(value); len(entry) <= maxVariable && !strings.Contains(entry, "\x00") {
			env = append(env, entry)
		} else {
			log.Warnf("%s is left out for %s, as a variable cannot hold it; call cfn-get-metadata instead", name, a.hook.Name)
		}
	}
	add("CFN_OLD_"+a.watched.Kind, a.change.from)
	add("CFN_NEW_"+a.watched.Kind, a.change.to)
	return append(env, hook.PassVariable+"="+string(exchange))
}

// succeeded commits the value, unless the action's cfn-init fetched a newer one: were that rolled
// back before the next pass, the node would keep it for good. Once is enough for that suspicion.
func (a action) succeeded(log *zap.SugaredLogger, begun *attempt, exchange hook.Exchange) {
	fetched, inited := exchange.Inited(a.Reading.Stack, a.snapshot)
	applied := fetched.Get(a.watched.Keys...)
	if inited && a.watched.Kind == hook.MetadataKind && !begun.Overtaken && transition(a.change.to, applied) != "" {
		log.Infof("The metadata changed again during the action for %s; the next pass will settle it", a.hook.Name)
		*begun = attempt{Base: begun.Base, Old: a.change.to, New: applied, Input: begun.Input, Overtaken: true}
		return
	}
	log.Infof("Action for %s succeeded", a.hook.Name)
	a.commit(a.hook.Key(), a.change.to)
	a.acted = true
}

func (a action) failed(ctx context.Context, log *zap.SugaredLogger, begun *attempt, err error) {
	cause := context.Cause(ctx)
	if cause != nil && !errors.Is(cause, fault.ErrTimeout) {
		log.Warnf("Action for %s was interrupted; will retry on next iteration", a.hook.Name)
		begun.Error = "it was interrupted; the next pass runs it again"
		return
	}
	if begun.Failures++; errors.Is(err, hook.ErrUnconfirmed) {
		begun.Unconfirmed++
	}
	begun.TimedOut, begun.FailedAt, begun.Error = cause != nil, a.now(), fault.Steady(begun.Error, a.Files.Outputs.Keep(err, a.Masker))
	outcome := "will retry on next iteration"
	if a.Backoff.Parked(begun.Failures) {
		outcome = "it has used up max_retries, and waits for new metadata"
	} else if a.parked(begun) {
		outcome = "it waits for the next update, or for `hpc-agent retry`"
	}
	exit, ran := errors.AsType[*proc.ExitError](err)
	switch {
	case errors.Is(err, hook.ErrUnconfirmed):
		log.Warnf("Action for %s %v; %s", a.hook.Name, err, outcome)
		return
	case !ran:
		log.Warnf("Action for %s could not start (%v); %s", a.hook.Name, err, outcome)
		return
	case cause != nil:
		log.Warnf("Action for %s %v and was ended; %s", a.hook.Name, cause, outcome)
	default:
		log.Warnf("Action for %s exited with %d; %s", a.hook.Name, exit.Status, outcome)
	}
	if exit.Tail != "" {
		log.Warnf("Action for %s output: %s", a.hook.Name, exit.Tail)
	}
}
