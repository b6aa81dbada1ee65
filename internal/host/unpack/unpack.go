// Package unpack extracts tar and zip archives. An archive is decompressed once, into a nameless
// file, and checked whole before its first member lands. Nothing is written outside the destination.
package unpack

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// MaxMembers bounds the memory that an archive's list of names can take.
const MaxMembers = 2_000_000

const bufferSize = 256 << 10

// Owner is whom a tar member belongs to.
type Owner struct {
	User, Group string
	UID, GID    int
}

// Options adjust how members land.
type Options struct {
	// StripTop drops the top-level folder, if everything lies in one.
	StripTop bool
	// Owners, if set, gives the ids for a tar member's owner. Otherwise members belong to the caller.
	Owners func(Owner) (uid, gid int, err error)
	// Before, if set, hears of all members before the first one lands. Those that are in place are then not written.
	Before func([]Landing) error
}

// Extract unpacks archive into destination, which is made if need be. The format is told from the bytes.
func Extract(ctx context.Context, archive *os.File, destination string, options Options) error {
	staged, err := Stage(ctx, archive, destination)
	if err != nil {
		return err
	}
	defer staged.Close()
	return staged.Land(ctx, options)
}

// Names lists the members. It reads all of the archive, so it fails on a truncated or corrupt one.
func Names(ctx context.Context, archive *os.File) ([]string, error) {
	var names []string
	err := walk(ctx, archive, func(m member, content io.Reader) error {
		names = append(names, m.name)
		_, err := io.Copy(io.Discard, content)
		return err
	})
	return names, err
}

// Staged is an archive that has been read and found sound, with no visible effect so far.
type Staged struct {
	destination string
	members     []member
	// spool holds the content of the regular files, one after another.
	spool *os.File
}

// Stage is the slow half of Extract. Several may run at once.
func Stage(ctx context.Context, archive *os.File, destination string) (*Staged, error) {
	destination, err := filepath.Abs(destination)
	if err != nil {
		return nil, err
	}
	spool, err := atomicfile.Scratch(destination)
	if err != nil {
		return nil, err
	}
	staged := &Staged{destination: destination, spool: spool}
	if err := staged.read(ctx, archive); err != nil {
		_ = staged.Close()
		return nil, err
	}
	return staged, nil
}

// Close frees the space that staging took.
func (s *Staged) Close() error { return s.spool.Close() }

func (s *Staged) read(ctx context.Context, archive *os.File) error {
	room := min(freeSpace(s.spool.Name()), freeSpace(atomicfile.NearestDir(s.destination)))
	// Hiding ReadFrom keeps small members in one buffer, and large ones in large writes.
	out := bufio.NewWriterSize(struct{ io.Writer }{s.spool}, bufferSize)
	var total int64
	err := walk(ctx, archive, func(m member, content io.Reader) error {
		// While a member lands it is on disk twice.
		if m.size > (room-total)/2 {
			return fmt.Errorf("unpacking needs more than the %d MiB that are free at %s", room>>20, s.destination)
		}
		m.offset = total
		total += m.size
		s.members = append(s.members, m)
		_, err := out.ReadFrom(content)
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// freeSpace is unlimited where the file system does not say.
func freeSpace(path string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	blocks := stat.Bavail
	if os.Geteuid() == 0 {
		blocks = stat.Bfree
	}
	return int64(min(float64(blocks)*float64(stat.Bsize), 1<<62))
}
