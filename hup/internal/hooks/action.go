package hooks

import (
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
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
	*review
	hook     Hook
	watched  Path
	snapshot metadata.Snapshot
	trigger  string
	from     value
	to       *jsondoc.Value
	// catchUp has updates.configsets leave out the configs that are applied already.
	catchUp bool
	// move is set for updates.configsets, unless that only sets a new node up.
	move *move.Move
	// onlyReboots means that the node has the version, but for the reboot that its set-up put off.
	onlyReboots bool
	// repairs means that the node has the version, and is to apply it again over what has drifted.
	repairs bool
	// skipped means that the version changes nothing for this node.
	skipped bool

	log     *zap.SugaredLogger
	attempt state.Attempt
	// fetched is the watched value in the Metadata that the action's own cfn-init read, if inited.
	fetched *jsondoc.Value
	inited  bool
}

func (a *action) due(open *state.Attempt) *feed.Due {
	h, resource := a.hook, a.watched.Resource
	a.log = a.node.Logs.Hup.With("hook", h.Name)
	if a.digests[resource] == "" {
		a.digests[resource] = state.Digest(a.snapshot.Metadata)
	}
	input := metadata.Digest(h.Action, h.RunAs, state.Digest(a.to), a.digests[resource])
	a.attempt = state.Attempt{Target: h.Target()}
	due := &feed.Due{Commit: a.commit, Continues: a.continues(open, input)}
	due.Change = change.Change{Attempt: &a.attempt, Class: gate.ClassOf(h.Name), Begin: a.begin, Apply: a.apply}
	if due.Continues {
		a.attempt.Move, a.attempt.Error, a.attempt.Settled = open.Move, open.Error, open.Settled
	}
	a.attempt.Input, a.attempt.Anywhere = input, open != nil && open.Anywhere || a.onlyReboots || a.repairs
	// A first boot may take several passes, as when the stack is still being created. One that has met a job is over.
	last := a.s.Passes[a.name]
	if due.Class == gate.Ordinary && a.trigger == PostAdd && last.Applied.Version == "" && !last.Wait.ForSlurm() {
		due.Class = gate.FirstBoot
	}
	if h.Name == state.ConfigSetsHook {
		a.addMove(due, open)
	}
	return due
}

// continues goes by the value alone for a failure that has no input, as an imported one may not.
func (a *action) continues(open *state.Attempt, input string) bool {
	if open == nil || open.Input != "" || open.Failures == 0 {
		return open != nil && open.Input == input
	}
	tried, err := a.node.Store.Blobs.Get(open.New)
	return err == nil && transition(tried, a.to) == ""
}

func (a *action) begin(s *state.State) {
	a.attempt.Old, a.attempt.New, a.attempt.Undo.Rejected = a.from.id, a.node.Store.Blobs.Put(a.to), false
	*s.Open(a.attempt.Target) = a.attempt
	if a.hook.Name == state.ConfigSetsHook {
		s.Repair = false
		// A set that the setting has lost misses this update.
		s.Values.UpdateSets = state.Without(s.Values.UpdateSets, state.Without(s.Values.UpdateSets, a.attempt.Way.Sets))
	}
}

func (a *action) apply(ctx context.Context) error {
	a.announce()
	var document []byte
	if a.Reading.Document != nil {
		document, _ = a.document()
	}
	exchange, err := a.node.NewExchange(ctx, a.hook.Target(), a.hook.RunAs, document)
	defer exchange.Remove()
	if err != nil {
		return fmt.Errorf("its document cannot be saved: %w", err)
	}
	command := a.command(exchange)
	if a.hook.Name == state.ConfigSetsHook {
		return a.applyConfigSets(ctx, command)
	}
	if a.log.Level() == zap.DebugLevel {
		output := &logs.Lines{Limit: maxLoggedOutput, Emit: func(line string) { a.log.Debugf("Action for %s output: %s", a.hook.Name, line) }}
		defer output.Flush()
		command.Output = output
	}
	err = a.node.Runner.Run(ctx, command)
	fetched, inited := exchange.Inited(a.Reading.Stack, a.snapshot)
	a.fetched, a.inited = fetched.Get(a.watched.Keys...), inited
	return err
}

func (a *action) command(exchange node.Exchange) proc.Command {
	return proc.Command{
		Args: proc.Shell(a.hook.Action), User: a.hook.RunAs, Env: a.environment(exchange), Tag: a.attempt.ID, ResetScheduling: a.node.InWorker,
	}
}

func (a *action) announce() {
	if a.hook.Name != state.ConfigSetsHook {
		a.announceHook()
	}
	a.log.Infof("Applying version %s", a.Reading.Version)
}

// announceHook has the words of Python's cfn-hup, which people search its log for.
func (a *action) announceHook() {
	switch a.trigger {
	case PostAdd:
		a.log.Infof("Previous state not found; action for %s will be run", a.hook.Name)
	case PostRemove:
		a.log.Infof("Path %s was removed; action for %s will be run", a.hook.Path, a.hook.Name)
	default:
		a.log.Infof("Data has changed from previous state; action for %s will be run", a.hook.Name)
	}
	a.log.Infof("Running action for %s", a.hook.Name)
}

func (a *action) environment(exchange node.Exchange) []string {
	unwanted := lownoise.GoVariables()
	for _, kind := range []string{LastUpdated, PhysicalID, MetadataKind} {
		unwanted = append(unwanted, "CFN_OLD_"+kind, "CFN_NEW_"+kind)
	}
	env := append(proc.Without(proc.Environ(), unwanted...), a.node.Settings.Env()...)
	add := func(name string, content *jsondoc.Value) {
		if content.Empty() {
			return
		}
		if entry := name + "=" + a.watched.Variable(content); len(entry) <= maxVariable && !strings.Contains(entry, "\x00") {
			env = append(env, entry)
		} else {
			a.log.Warnf("%s is left out for %s, as a variable cannot hold it; call cfn-get-metadata instead", name, a.hook.Name)
		}
	}
	add("CFN_OLD_"+a.watched.Kind, a.from.content)
	add("CFN_NEW_"+a.watched.Kind, a.to)
	return append(env, node.PassVariable+"="+string(exchange))
}

// commit stores the value, unless the action's cfn-init fetched a newer one: were that rolled back before
// the next pass, the node would keep it for good. The attempt stays open for one more pass only.
func (a *action) commit(s *state.State) {
	if a.inited && a.watched.Kind == MetadataKind && !a.attempt.Overtaken && transition(a.to, a.fetched) != "" {
		a.log.Infof("The metadata changed again during the action for %s; the next pass will settle it", a.hook.Name)
		s.Reopen(a.attempt.Target, state.Move{Old: a.attempt.New, New: a.node.Store.Blobs.Put(a.fetched), Input: a.attempt.Input, Overtaken: true})
		return
	}
	values{a.node, s}.setBlob(a.hook, a.attempt.New)
	if a.hook.Name == state.ConfigSetsHook {
		s.Values.UpdateSets, s.LastUpdate = a.attempt.Way.Sets, a.move.Outcome()
	}
	if a.move != nil {
		s.PutOffChecks(a.attempt.Way.PutOff, a.move.PutOff, true)
	}
}
