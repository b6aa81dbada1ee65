package apply

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/unpack"
)

// Inspector compares the node with a plan, by the rules that Run follows. It changes nothing.
type Inspector struct {
	engine   Engine
	accounts *accounts
}

// Inspector remembers the accounts that it has looked up.
func (e Engine) Inspector() Inspector {
	e.fillIn()
	return Inspector{e, newAccounts(e.Runner, e.systemRoot)}
}

// HasAccount reports whether the node knows a user, or else a group, by this name.
func (i Inspector) HasAccount(ctx context.Context, name string, isGroup bool) bool {
	database := passwdDB
	if isGroup {
		database = groupDB
	}
	found, _ := i.accounts.find(ctx, database, name)
	return found != nil
}

// Differences names what writing the file would change: "missing", "link", "type", "content", "mode",
// "owner" or "group". The content of a download is left to DownloadDiffers, and that of an unresolved
// entry cannot be known. An error means that the list may be incomplete.
func (i Inspector) Differences(ctx context.Context, file plan.File) (differences []string, err error) {
	info, err := os.Lstat(file.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return []string{"missing"}, nil
	case err != nil:
		return nil, err
	case file.Unknown || file.Unresolved:
		return nil, errors.New("the entry is faulty or has an unresolved function")
	case file.Link != "" && LinkInPlace(file):
		return nil, nil
	case file.Link != "":
		return []string{"link"}, nil
	case !info.Mode().IsRegular():
		return []string{"type"}, nil
	}
	note := func(name string, differs bool) {
		if differs {
			differences = append(differences, name)
		}
	}
	if file.Source == "" {
		var differs bool
		differs, err = contentDiffers(file.Path, strings.NewReader(file.Content))
		note("content", differs)
	}
	otherOwner := func(database, name string, has int) bool {
		id, unknown := i.accounts.owner(ctx, database, name)
		return name != "" && (unknown != nil || id != has)
	}
	has := atomicfile.AttributesOf(info)
	note("mode", file.Mode != nil && *file.Mode != has.Mode)
	note("owner", otherOwner(passwdDB, file.Owner, has.UID))
	note("group", otherOwner(groupDB, file.Group, has.GID))
	return differences, err
}

// DownloadDiffers fetches a file's source, and compares it with the file.
func (i Inspector) DownloadDiffers(ctx context.Context, file plan.File, credentials []plan.Credential) (bool, error) {
	downloaded, err := i.download(ctx, fileRequest(file), file.Authentication, credentials)
	if err != nil {
		return false, err
	}
	defer downloaded.Close()
	content, err := render(downloaded, file)
	if err != nil {
		return false, err
	}
	return contentDiffers(file.Path, content)
}

// ArchiveDifferences fetches an archive, and returns what unpack.Compare says of it.
func (i Inspector) ArchiveDifferences(ctx context.Context, source plan.Source, credentials []plan.Credential) (map[string]string, error) {
	var archive *os.File
	var err error
	if readInPlace(source) {
		archive, err = openLocal(source)
	} else {
		archive, err = i.download(ctx, archiveRequest(source), "", credentials)
	}
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return unpack.Compare(ctx, archive, source.Destination, (&build{accounts: i.accounts}).unpackOptions(ctx, source))
}

// download fetches into the temporary folder. It tries once, as a person or a monitor is waiting.
func (i Inspector) download(ctx context.Context, request fetch.Request, credential string, credentials []plan.Credential) (*os.File, error) {
	e := i.engine
	downloads := newQueue[*os.File](&build{Engine: e, log: e.Logs.Init, credentials: newCredentials(credentials, e.IMDS, e.Network.CfnDir)})
	defer downloads.close()
	return downloads.downloadWith(downloads.oneTry)(ctx, request, credential, os.TempDir())
}

// contentDiffers is unlike hasContent in that a file that cannot be read is an error.
func contentDiffers(path string, content io.ReadSeeker) (bool, error) {
	old, info, err := openInPlace(path)
	if err != nil {
		return false, err
	}
	defer old.Close()
	equal, err := atomicfile.SameContent(old, info.Size(), content)
	return !equal && err == nil, err
}
