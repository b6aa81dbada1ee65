package sharedstore

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/mounts"

	"golang.org/x/sys/unix"
)

// shareOf is for a message: " on the nfs4 share head:/shared", or "" for a local path.
func shareOf(path string) string {
	absolute, _ := filepath.Abs(path)
	if m := mounts.Mounted().Holding(cmp.Or(absolute, path)); m.IsShare() {
		return fmt.Sprintf(" on the %s share %s", m.Kind, m.Source)
	}
	return ""
}

// mountCheck keeps a write from landing on the local disk beneath a share that is not mounted, where no
// other machine sees it and the share will hide it.
type mountCheck struct{ mounted, fstab mounts.Table }

func newMountCheck() mountCheck { return mountCheck{mounts.Mounted(), mounts.Read("/etc/fstab")} }

// bare fails if the path leads through a place where a file system is known to belong, and none is.
func (c mountCheck) bare(path string) error {
	point := c.fstab.Holding(path).Point
	if len(c.mounted) == 0 || len(point) <= max(len(c.mounted.Holding(path).Point), len("/")) {
		return nil
	}
	return notMounted(point, "/etc/fstab lists it")
}

// mayCreate says whether a node may make the missing folders of its reports' path in an existing one.
func (c mountCheck) mayCreate(in place, missing []string) error {
	on := c.mounted.Holding(in.path)
	switch plain := on.Point != in.path; {
	case on.IsShare():
		return nil
	case plain && in.stat.Mode&0o1777 == 0o1777 && in.path != "/tmp" && in.path != "/var/tmp":
		return notMounted(in.path, "it has the mode of ParallelCluster's bare mount points, 1777")
	case isClusterShare(in.path):
		// In the image it is an empty folder. The head node fills it, and the others mount it.
		if names, err := in.names(""); plain && err == nil && len(names) == 0 {
			return notMounted(in.path, "it is empty")
		}
	case len(missing) > 1:
		return fmt.Errorf("%s: %w; mount the share, or create that folder", filepath.Join(in.path, missing[0]), unix.ENOENT)
	}
	return nil
}

func isClusterShare(path string) bool {
	return strings.HasSuffix(path, "/parallelcluster/shared") || strings.HasSuffix(path, "/parallelcluster/shared_login_nodes")
}

func notMounted(point, evidence string) error {
	return fmt.Errorf("nothing is mounted at %s, and %s; mount the share", point, evidence)
}
