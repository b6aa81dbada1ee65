package cfninit

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// remember tells later passes, and `plan --check`, what this init is about to apply. It changes no hook's value.
// A plan that is not sound leaves the earlier one in force.
func (b *build) remember(ctx context.Context, sound bool) {
	n, fetched := b.node, b.fetched
	text, digest := fetched.Metadata.Indented(4), state.Digest(fetched.Metadata)
	savedAt, err := saveMetadata(n.Files.InitMetadata, text)
	n.WarnIfUnsaved(err)
	exchange, inHook := node.Enclosing()
	if inHook && fetched.Followed {
		exchange.NoteInit(fetched.Stack, fetched.Snapshot)
	}
	err = n.Store.Note(ctx, func(s *state.State) {
		last := &s.LastInit
		blob := sync.OnceValue(func() state.BlobID {
			if last.Digest == digest && n.Store.Blobs.Has(last.Metadata) {
				return last.Metadata
			}
			return n.Store.Blobs.Put(fetched.Metadata)
		})
		last.Saved, last.SavedAt = metadata.Digest(text), savedAt
		if fetched.Followed && !inHook && b.Update == nil {
			noteBaseline(s, state.Subject(fetched.Stack, fetched.Resource), digest, b.attempt.ConfigSets, blob)
		}
		if !sound || fetched.BesideDocument {
			return
		}
		if last.Digest != digest {
			last.ConfigSets = nil
		}
		last.Metadata, last.Digest = blob(), digest
		for _, set := range b.planned.Sets {
			last.ConfigSets = append(state.Without(last.ConfigSets, []string{set.Name}), set.Name)
		}
		if fetched.Followed {
			b.beginConfigs(s, digest)
		}
	})
	if !errors.Is(err, state.ErrOldLoop) {
		n.WarnIfUnsaved(err)
	}
}

// RememberUndone makes the last good version again the one that an init has last applied.
func RememberUndone(ctx context.Context, n *node.Node, way state.Way, configs []string) {
	good, err := n.Store.Blobs.Get(way.From)
	if err != nil || good == nil {
		n.WarnIfUnsaved(n.Store.Note(ctx, func(s *state.State) { s.Configs = state.Configs{} }))
		return
	}
	text, digest := good.Indented(4), state.Digest(good)
	savedAt, err := saveMetadata(n.Files.InitMetadata, text)
	n.WarnIfUnsaved(errors.Join(err, n.Store.Note(ctx, func(s *state.State) {
		s.Configs = state.Configs{Digest: digest, Names: configs}
		s.LastInit = state.LastInit{Metadata: way.From, Digest: digest, ConfigSets: way.Applied, Saved: metadata.Digest(text), SavedAt: savedAt}
	})))
}

func noteBaseline(s *state.State, subject, digest string, sets []string, blob func() state.BlobID) {
	baseline, found := s.Baselines[subject]
	switch {
	case !found:
		baseline = state.Baseline{First: blob(), Digest: digest, Sets: sets}
	case baseline.Digest == digest && len(baseline.SeenBy) == 0:
		baseline.Sets = append(baseline.Sets, state.Without(sets, baseline.Sets)...)
	default:
		baseline.Later, baseline.SeenBy = blob(), nil
	}
	s.SetBaseline(subject, baseline)
}

// beginConfigs forgets the plan's configs, as a failure or a kill would leave them half applied.
func (b *build) beginConfigs(s *state.State, digest string) {
	if s.Configs.Digest != digest {
		s.Configs = state.Configs{Digest: digest}
	}
	if b.Update != nil && b.Update.CatchUp {
		b.planned.Sets = withoutConfigs(b.planned.Sets, s.Configs.Names)
	}
	b.digest, s.Configs.Names = digest, state.Without(s.Configs.Names, configNames(b.planned))
}

// saveMetadata writes the file that the Python cfn-init would, and returns its time.
func saveMetadata(path, text string) (time.Time, error) {
	if saved, err := statefile.ReadFile(path); err != nil || string(saved) != text {
		data := filepath.Dir(path)
		if err := errors.Join(statefile.MakeDir(filepath.Dir(data), 0o700), statefile.MakeDir(data, 0o755)); err != nil {
			return time.Time{}, err
		}
		// An init that succeeds flushes the whole disk.
		if err := statefile.Replace(path, []byte(text), 0o644); err != nil {
			return time.Time{}, err
		}
	}
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// LastApplied is the Metadata that an init last applied here, and its config sets. Those are nil
// after the Python cfn-init, which keeps no note of them.
func LastApplied(ctx context.Context, n *node.Node) (metadata.Snapshot, []string, error) {
	s, err := n.Store.Load(ctx)
	last := s.LastInit
	saved, savedErr := statefile.ReadFile(n.Files.InitMetadata)
	var applied *jsondoc.Value
	switch ours := savedErr != nil || last.Saved == metadata.Digest(string(saved)); {
	case err != nil:
	case errors.Is(savedErr, fs.ErrPermission):
		err = savedErr
	case !ours:
		last.ConfigSets = nil
		applied, err = jsondoc.ParseJSON(saved)
	default:
		applied, err = n.Store.Blobs.Get(last.Metadata)
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return metadata.Snapshot{}, nil, fault.Inputf("only root can read what this node last applied; run as root, or name a document")
	case err != nil:
		return metadata.Snapshot{}, nil, fault.Inputf("what this node last applied cannot be read: %w; name a document", err)
	case applied == nil:
		return metadata.Snapshot{}, nil, fault.Inputf("this node has applied nothing yet; name a document to check it against")
	}
	return metadata.Snapshot{Metadata: applied}, last.ConfigSets, nil // no file in its place: its functions have been resolved
}
