package apply

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/unpack"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

func (b *build) sources(ctx context.Context) error {
	if len(b.config.Sources) == 0 {
		return nil
	}
	downloads := newQueue[*unpack.Staged](b)
	defer downloads.close()
	for _, source := range b.config.Sources {
		if !readInPlace(source) {
			downloads.add(source.Path != "", func(ctx context.Context, get download) (*unpack.Staged, error) {
				archive, err := get(ctx, archiveRequest(source), "", source.Destination)
				if err != nil {
					return nil, err
				}
				return stage(ctx, archive, source)
			})
		}
	}
	for _, source := range b.config.Sources {
		err := b.step(ctx, plan.Sources, source.Destination, func() (bool, error) {
			err := b.source(ctx, source, downloads)
			return err == nil, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *build) source(ctx context.Context, source plan.Source, downloads *queue[*unpack.Staged]) (err error) {
	var staged *unpack.Staged
	if !readInPlace(source) {
		staged, err = downloads.take(ctx)
	} else {
		// A local archive is read only in its turn, as an earlier source may bring it.
		staged, err = stageLocal(ctx, source)
	}
	if err != nil {
		return err
	}
	defer staged.Close()
	options := b.unpackOptions(ctx, source)
	if b.Journal != nil {
		options.Before = func(members []unpack.Landing) error { return b.keepMembers(ctx, source, members) }
	}
	if err := staged.Land(ctx, options); err != nil || b.Landed == nil {
		return naming(source, err)
	}
	return b.Landed(ctx)
}

func (b *build) unpackOptions(ctx context.Context, source plan.Source) unpack.Options {
	options := unpack.Options{StripTop: fromGitHub(source.URL)}
	if os.Geteuid() == 0 {
		options.Owners = func(owner unpack.Owner) (int, int, error) { return b.memberOwner(ctx, owner) }
	}
	return options
}

func openLocal(source plan.Source) (*os.File, error) {
	if info, err := os.Stat(source.Path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", source.Path)
	}
	return os.Open(source.Path)
}

func stageLocal(ctx context.Context, source plan.Source) (*unpack.Staged, error) {
	archive, err := openLocal(source)
	if err != nil {
		return nil, err
	}
	return stage(ctx, archive, source)
}

// stage closes archive.
func stage(ctx context.Context, archive *os.File, source plan.Source) (*unpack.Staged, error) {
	defer archive.Close()
	staged, err := unpack.Stage(ctx, archive, source.Destination)
	return staged, naming(source, err)
}

func naming(source plan.Source, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("unpack %s: %w", source.Path+secret.URL(source.URL), err)
}

// memberOwner goes by name where this node knows the name, and otherwise by number.
func (b *build) memberOwner(ctx context.Context, owner unpack.Owner) (uid, gid int, err error) {
	user, err := b.accounts.user(ctx, owner.User)
	if err != nil {
		return 0, 0, err
	} else if user != nil {
		owner.UID = user.id
	}
	group, err := b.accounts.find(ctx, groupDB, owner.Group)
	if group != nil {
		owner.GID = group.id
	}
	return owner.UID, owner.GID, err
}

// fromGitHub recognises the archives whose top folder has a commit's id in its name.
func fromGitHub(address string) bool {
	parsed, err := url.Parse(strings.ToLower(address))
	if err != nil || parsed.Host != "github.com" {
		return false
	}
	path := strings.TrimPrefix(parsed.Path, "/")
	return strings.Contains(path, "/tarball/") || strings.Contains(path, "/zipball/")
}
