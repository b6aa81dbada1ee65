package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// PassVariable names the Exchange of the action that a process belongs to.
const PassVariable = "HPC_AGENT_PASS"

// Exchange is a folder through which a pass and the cfn-* commands in one action talk.
// It is gone when the action ends, so a daemon that inherits the variable is not misled.
type Exchange string

// Enclosing returns the Exchange of the running action that this process is part of.
func Enclosing() (Exchange, bool) {
	dir := os.Getenv(PassVariable)
	return Exchange(dir), dir != "" && statefile.Exists(dir)
}

// Document is the path of the document that the pass saw, or "" if it asked CloudFormation.
func (e Exchange) Document() string {
	if !statefile.Exists(e.document()) {
		return ""
	}
	return e.document()
}

// Hook names the hook whose action this is.
func (e Exchange) Hook() string {
	name, _ := os.Readlink(filepath.Join(string(e), "hook"))
	return cmp.Or(name, state.Unknown)
}

func (e Exchange) document() string { return filepath.Join(string(e), "document.json") }

// NewExchange replaces whatever the feed's last action left.
func (n *Node) NewExchange(ctx context.Context, hook state.Target, user string, document []byte) (Exchange, error) {
	parent := filepath.Join(n.Files.Dir, "actions", string(hook.Feed()))
	left, _ := filepath.Glob(parent + "-*")
	for _, path := range left {
		_ = os.RemoveAll(path)
	}
	e := Exchange(parent + "-" + rand.Text())
	// Nothing here needs a flush. The modes are set again because of the umask.
	err := errors.Join(os.MkdirAll(string(e), 0o711), os.Chmod(filepath.Dir(parent), 0o755), os.Chmod(string(e), 0o711),
		os.Symlink(hook.Source, filepath.Join(string(e), "hook")))
	if err != nil || document == nil {
		return e, err
	}
	if err := os.WriteFile(e.document(), document, 0o400); err != nil || user == "" || user == "root" {
		return e, err
	}
	// chown, unlike a static binary, knows directory users. Without root it fails, and so will su.
	_ = n.Runner.Run(ctx, proc.Command{Args: []string{"chown", "--", user, e.document()}})
	return e, nil
}

// Remove ends the Exchange.
func (e Exchange) Remove() { _ = os.RemoveAll(string(e)) }

// NoteInit is best effort: an action that runs as another user cannot write here.
func (e Exchange) NoteInit(stack string, snapshot metadata.Snapshot) {
	_ = os.WriteFile(filepath.Join(string(e), state.Subject(stack, snapshot.Resource)), []byte(snapshot.Metadata.OneLine()), 0o600)
}

// Inited is the Metadata that a cfn-init in the action fetched for itself.
func (e Exchange) Inited(stack string, snapshot metadata.Snapshot) (*jsondoc.Value, bool) {
	text, _ := os.ReadFile(filepath.Join(string(e), state.Subject(stack, snapshot.Resource)))
	fetched, err := jsondoc.ParseJSON(text)
	return fetched, err == nil
}
