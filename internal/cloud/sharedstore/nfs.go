package sharedstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

const (
	// recallTime is two of the 90-second leases after which Linux's NFS server gives a silent client up.
	recallTime = 3 * time.Minute
	// nobody is whom an NFS server takes a squashed root for.
	nobody = 65534
)

// untilFresh repeats a call that met a file which another machine had just replaced. The kernel does so
// itself for calls on a name, but not for those on a descriptor. Each failure empties its cache of that file.
func untilFresh[T any](call func() (T, error)) (result T, err error) {
	const attempts = 10
	for range attempts {
		if result, err = call(); !errors.Is(err, unix.ESTALE) {
			return result, err
		}
	}
	return result, fmt.Errorf("%w; the server no longer exports what was mounted, so mount the share again", err)
}

func (p place) onNFS() bool {
	var info unix.Statfs_t
	return unix.Fstatfs(p.fd, &info) == nil && info.Type == unix.NFS_SUPER_MAGIC
}

// nfsDevice remembers whether a file system is NFS, since asking costs a call to its server.
type nfsDevice struct {
	device     uint64
	known, nfs bool
}

func (d *nfsDevice) holds(p place) bool {
	if !d.known || d.device != p.stat.Dev {
		*d = nfsDevice{p.stat.Dev, true, p.onNFS()}
	}
	return d.nfs
}

// openToRead declines a delegation if the member is on NFS. A node that died holding one would stall
// whoever replaces the file, for a whole lease. From NFS 4.1 on, opening with O_DIRECT tells the server so.
func (p place) openToRead(name string, flags int, nfs bool) (place, error) {
	if !nfs {
		return p.open(name, unix.O_RDONLY|flags)
	}
	opened, err := p.open(name, unix.O_RDONLY|unix.O_DIRECT|flags)
	if errors.Is(err, unix.EINVAL) {
		return p.open(name, unix.O_RDONLY|flags) // it is no regular file
	} else if err != nil {
		return opened, p.explainDenial(err, toRead)
	}
	// Left on, it would make each small read a call to the server.
	_, _ = unix.FcntlInt(uintptr(opened.fd), unix.F_SETFL, flags)
	return opened, nil
}

// recall waits until no NFS client holds a delegation of the member. A rename would wait too, but without
// saying why, and with the folder locked against removing the temporary file. On the server, no new
// delegation is granted until release is called.
func (p place) recall(ctx context.Context, name string, g *guard) (release func(), _ error) {
	if p.onNFS() {
		// A client is only told to try again, which the kernel does by itself.
		g.waitsFor("either its server is down, or " + delegated(name))
		if opened, err := p.open(name, unix.O_WRONLY|unix.O_DIRECT|unix.O_NOCTTY); err == nil {
			opened.close() // or the client would first rename it to .nfsXXXX, and the name would be missing meanwhile
		}
		return func() {}, context.Cause(ctx)
	}
	for {
		// This starts the recall, and fails at once while that lasts.
		held, err := p.open(name, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			if g.waitsFor(""); err != nil {
				return func() {}, nil // replacing it may work all the same
			}
			return held.close, nil
		}
		g.waitsFor(delegated(name))
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", p.path, err, delegated(name))
		}
	}
}

func delegated(name string) string {
	return "an NFS client that does not answer, such as a dead node, holds a delegation of " + name +
		"; the server takes that back when the client's lease ends, by default after 90 s"
}

// What to do on an NFS server that refuses root.
const (
	toRead  = "give it the nodes' group, and let that read it (chmod g+rX), which a publish keeps"
	toWrite = "create the reports' folder for that user (install -d -o nobody); publish on the server itself"
)

// explainDenial names the one reason why root is refused on NFS.
func (p place) explainDenial(err error, fix string) error {
	if !errors.Is(err, fs.ErrPermission) || os.Geteuid() != 0 || !p.onNFS() {
		return err
	}
	return fmt.Errorf("%w: the NFS server takes root for nobody (root_squash); on the server, export the share with no_root_squash, or %s", err, fix)
}
