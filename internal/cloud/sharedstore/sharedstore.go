// Package sharedstore reads and writes what a fleet shares, on a file system or in an S3 bucket. No call
// outlasts its deadline, and an error keeps its text while its cause lasts, so that it is shown once.
package sharedstore

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

var (
	// ErrUnchanged means that the content still has the tag that the caller gave.
	ErrUnchanged = errors.New("not modified")
	// ErrUntrusted matches a file that another user could have written or swapped.
	ErrUntrusted = errors.New("refusing")
	// ErrUnreachable matches a bucket that gave no answer, or failed to.
	ErrUnreachable = errors.New("cannot reach S3")
	// ErrBlocked matches a file system that does not answer.
	ErrBlocked = errors.New("is blocked")
	// ErrConflict means that another writer came first.
	ErrConflict = errors.New("changed by another writer")
)

// Access is what reaching the storage needs.
type Access struct {
	Network awsenv.Network
	IMDS    *awsenv.IMDS
	// Log, if set, is told what a slow call on a file system is waiting for.
	Log *zap.SugaredLogger
}

// Content is an Object at one moment.
type Content struct {
	Text []byte
	// Tag changes whenever Text does. It is "" if that cannot be promised.
	Tag      string
	Modified time.Time
	// InPlace says that a writer may not have finished: a file, unlike an S3 object, can be seen half-way.
	InPlace bool
}

// Object is one file or S3 object. It is not safe for concurrent use.
type Object interface {
	// Get fails with ErrUnchanged if tag is not empty and still holds.
	Get(ctx context.Context, tag string) (Content, error)
	// Put replaces the content in one step. A new file is for its owner's eyes only, and a later one
	// keeps the mode and group. It outwaits the lease of a dead NFS client.
	Put(ctx context.Context, text []byte) error
	// PutPrivate is Put, but always leaves a file for its owner's eyes only.
	PutPrivate(ctx context.Context, text []byte) error
	// Public reports whether Put would leave a file that every user can read. On S3 the bucket's policy
	// decides, which is not looked at.
	Public(ctx context.Context) (bool, error)
	// Swap is Put, but fails with ErrConflict unless the content is still what Get gave: the zero Content
	// if that failed. Exclusive is false if the storage has no locks or conditional writes, so that another
	// writer could have come between the last look and the write.
	Swap(ctx context.Context, old Content, text []byte) (exclusive bool, err error)
}

// Entry is one member of a Folder.
type Entry struct {
	Name     string
	Modified time.Time
	Text     []byte
	// Err says why there is no Text.
	Err error
}

// MaxEntry bounds what is read of a Folder's member.
const MaxEntry = 40 << 10

// MaxPrivateEntry bounds what is read of a private one.
const MaxPrivateEntry = 512 << 10

// Folder is a directory or an S3 prefix, which others may be able to write. It is not safe for concurrent use.
// A directory's member is refused unless only root or the directory's owner could have written it.
type Folder interface {
	Get(ctx context.Context, name string) ([]byte, error)
	// Put makes the directory if need be, but writes nothing where a share is yet to be mounted.
	Put(ctx context.Context, name string, text []byte) error
	// PutPrivate is Put for its owner's eyes only. On S3 that is up to the bucket's permissions.
	PutPrivate(ctx context.Context, name string, text []byte) error
	// GetPrivate returns an Entry for each name, in order.
	GetPrivate(ctx context.Context, names ...string) ([]Entry, error)
	// List is Scan without the texts.
	List(ctx context.Context, suffix string) ([]Entry, error)
	// Remove takes a missing member for removed.
	Remove(ctx context.Context, names ...string) error
	// Scan reads the members whose names end in suffix.
	Scan(ctx context.Context, suffix string) ([]Entry, error)
	// Now is the time by the clock that dates the members, as far as the last Scan has shown it.
	Now() time.Time
}

// OpenObject reads nothing yet. A file is refused unless only root or this user could have written it.
func OpenObject(location string, access Access) (Object, error) { return Opener(access)(location) }

// Opener is OpenObject for several objects. Those of one bucket share its connection, keys and region.
func Opener(access Access) func(location string) (Object, error) {
	buckets := map[string]*bucket{}
	return func(location string) (Object, error) {
		if !IsURL(location) {
			return &file{path: location, guard: newGuard(access)}, nil
		}
		name, key, err := splitURL(location)
		if err == nil && (key == "" || strings.HasSuffix(key, "/")) {
			err = fault.Inputf("%s names no object; write it as s3://bucket/key", location)
		}
		if buckets[name] == nil {
			buckets[name] = &bucket{name: name, access: access}
		}
		return &object{buckets[name], key}, err
	}
}

// OpenNamed is OpenObject for what a person has named, and so vouches for. It may be a pipe.
func OpenNamed(location string, access Access) (Object, error) {
	if !IsURL(location) {
		return &file{path: location, named: true, guard: newGuard(access)}, nil
	}
	return OpenObject(location, access)
}

// OpenFolder reads nothing yet.
func OpenFolder(location string, access Access) (Folder, error) {
	if !IsURL(location) {
		return &directory{path: location, guard: newGuard(access)}, nil
	}
	name, key, err := splitURL(location)
	if key = strings.TrimRight(key, "/"); key != "" {
		key += "/"
	}
	return &prefix{bucket: &bucket{name: name, access: access}, key: key}, err
}

// Contains reports whether a folder holds an object, at any depth. It goes by their names alone.
func Contains(folder, object string) bool {
	if IsURL(folder) != IsURL(object) {
		return false
	}
	clean := func(location string) string {
		if name, key, err := splitURL(location); err == nil {
			return path.Join("/", name, key)
		}
		return filepath.Clean(location)
	}
	return strings.HasPrefix(clean(object)+"/", strings.TrimSuffix(clean(folder), "/")+"/")
}

// IsURL reports whether a location is in a bucket, and not on a file system.
func IsURL(location string) bool { return strings.Contains(location, "://") }

func splitURL(location string) (bucket, key string, err error) {
	scheme, rest, _ := strings.Cut(location, "://")
	if bucket, key, _ = strings.Cut(rest, "/"); !strings.EqualFold(scheme, "s3") || bucket == "" {
		return "", "", fault.Inputf("%s is neither a path nor of the form s3://bucket/key; "+
			"for an S3-compatible store, write s3:// and set AWS_ENDPOINT_URL_S3", location)
	}
	return bucket, key, nil
}
