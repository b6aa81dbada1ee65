package apply

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/unpack"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// journalled runs the sets between the journal's look at their services, and its look at how they leave their paths.
func (b *build) journalled(ctx context.Context, planned plan.Plan) error {
	var services []plan.Service
	for _, config := range planned.Configs() {
		services = append(services, config.Services...)
	}
	if err := b.KeepServices(ctx, services); err != nil {
		return err
	}
	err := b.runSets(ctx, planned.Sets)
	unsealed := b.Journal.Seal(context.WithoutCancel(ctx))
	if unsealed != nil {
		return errors.Join(err, unsealed)
	}
	return err
}

// Journalled is a command as the journal knows it.
func Journalled(config *plan.Config, c plan.Command) journal.Command {
	return journal.Command{Step: config.StepName(plan.Commands, c.Name), Text: metadata.Digest(c.Text())}
}

func (b *build) keepMembers(ctx context.Context, source plan.Source, members []unpack.Landing) error {
	claim := journal.Claim{Config: b.config.Name, Key: source.Destination, Member: true, Foreign: b.Foreign}
	writes := make([]journal.Write, len(members))
	for i, member := range members {
		writes[i] = journal.Write{Path: member.Path, Claim: claim, Same: member.InPlace}
	}
	return b.Journal.Keep(ctx, writes...)
}

func (w *fileWriter) write(path string, same, inPlace bool) journal.Write {
	dir, name := filepath.Split(path)
	if w.realFolders[dir] == "" {
		w.realFolders[dir] = journal.RealFolder(dir)
	}
	write := journal.Write{
		Path: filepath.Join(w.realFolders[dir], name), Same: same, InPlace: inPlace,
		Claim: journal.Claim{Config: w.config.Name, Key: path, Foreign: w.Foreign},
	}
	if !inPlace {
		write.Backup = filepath.Join(w.realFolders[dir], backupName(path))
	}
	return write
}

func (w *fileWriter) keep(ctx context.Context, path string, same, inPlace bool) error {
	if w.Journal == nil {
		return nil
	}
	return w.Journal.Keep(ctx, w.write(path, same, inPlace))
}

// keepIfNew comes before the draft, which makes the file's folders.
func (w *fileWriter) keepIfNew(ctx context.Context, path string) error {
	if _, err := os.Lstat(path); w.Journal == nil || err == nil {
		return nil
	}
	return w.keep(ctx, path, false, false)
}

// keepAhead has one flush serve all the files whose change can be foreseen. Whatever fails here fails again in its own step.
func (w *fileWriter) keepAhead(ctx context.Context, files []plan.File) {
	if w.Journal == nil {
		return
	}
	var writes []journal.Write
	var links []string
	for _, file := range files {
		behindLink := slices.ContainsFunc(links, func(link string) bool { return journal.Beneath(link, file.Path) })
		old, err := os.Lstat(file.Path)
		switch {
		case behindLink:
		case file.Link != "":
			links, writes = append(links, file.Path), append(writes, w.write(file.Path, LinkInPlace(file), false))
		case err != nil, old.Mode().Type() == fs.ModeSymlink:
			writes = append(writes, w.write(file.Path, false, false))
		case file.Source == "" && old.Mode().IsRegular():
			same := old.Size() == int64(len(file.Content))
			if same {
				same, _ = hasContent(file.Path, strings.NewReader(file.Content))
			}
			onlyMode := same && file.Mode != nil && *file.Mode != atomicfile.AttributesOf(old).Mode
			writes = append(writes, w.write(file.Path, same && !onlyMode, onlyMode))
		}
	}
	_ = w.Journal.Keep(ctx, writes...)
}
