package sharedstore

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// lock keeps other writers of a member out, on any machine, until release is called or the process dies.
// Release is nil where no lock is to be had, as on Lustre mounted with noflock.
//
// It is a byte-range lock, since a flock taken on an NFS server does not keep that server's clients out.
// Its file is never removed: a writer that was waiting would then lock a file that nobody else can see.
func (p place) lock(ctx context.Context, name string, g *guard) (release func(), _ error) {
	held, err := p.open(lockName(name), unix.O_RDWR|unix.O_CREAT|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, nil // if the folder cannot be written, replacing the member says so better
	}
	for held.checkOwner() == nil {
		err := unix.FcntlFlock(uintptr(held.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			g.waitsFor("")
			p.forgetNames()
			return held.close, nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EINTR) {
			break
		}
		g.waitsFor("another publisher holds " + held.path)
		if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			held.close()
			return nil, err
		}
	}
	held.close()
	return nil, nil
}

func lockName(member string) string { return "." + member + ".lock" }

// forgetNames has an NFS client ask its server whether the folder has changed, as opening one does.
func (p place) forgetNames() {
	if opened, err := p.open(".", unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		opened.close()
	}
}
