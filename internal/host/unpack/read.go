package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
	"golang.org/x/sys/unix"
)

type kind uint8

const (
	absent kind = iota
	regular
	folder
	symlink
	hardlink
	special
)

type member struct {
	name string
	kind kind
	// link is a symbolic link's text, or the name of the member that a hard link shares.
	link string
	// mode has the permission bits, and for a special file its type.
	mode    uint32
	device  uint64
	owner   *Owner
	modTime time.Time
	// size and offset place a regular file's content in the spool.
	size, offset int64
	// inPlace means that writing it would change nothing, or only its time if it has otherTime.
	inPlace, otherTime bool
}

type visitor func(m member, content io.Reader) error

const (
	gzipMagic = "\x1f\x8b"
	xzMagic   = "\xfd7zXZ\x00"
	lzmaMagic = "\x5d\x00\x00"
	blockSize = 512
)

var errFormat = errors.New("not a tar (plain, gzip, bzip2 or xz) or zip archive")

func walk(ctx context.Context, archive *os.File, visit visitor) error {
	info, err := archive.Stat()
	if err != nil {
		return err
	}
	count := 0
	guarded := func(m member, content io.Reader) error {
		if count++; count > MaxMembers {
			return fmt.Errorf("the archive has more members than the limit of %d", MaxMembers)
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return visit(m, checkedReader{ctx, content})
	}
	stream, err := decompress(bufio.NewReaderSize(io.NewSectionReader(archive, 0, info.Size()), 64<<10))
	if err != nil {
		return damaged(err)
	}
	if info.Size() > 0 {
		if err := walkTar(stream, guarded); !errors.Is(err, errFormat) {
			return err
		}
	}
	return walkZip(archive, info.Size(), guarded)
}

func damaged(err error) error { return fmt.Errorf("the archive is truncated or corrupt: %w", err) }

// checkedReader stops with its context, and tells a bad archive from a full disk.
type checkedReader struct {
	ctx context.Context
	io.Reader
}

func (r checkedReader) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func decompress(raw *bufio.Reader) (io.Reader, error) {
	head, _ := raw.Peek(blockSize)
	switch {
	case len(head) == blockSize && string(head[257:262]) == "ustar" && !bytes.HasPrefix(head, []byte(gzipMagic)):
		return raw, nil // its first name could look like a magic number
	case bytes.HasPrefix(head, []byte(gzipMagic)):
		first, err := gzip.NewReader(raw)
		return gzipStreams{first, raw}, err
	case bytes.HasPrefix(head, []byte("BZh")):
		return bzip2.NewReader(raw), nil
	case bytes.HasPrefix(head, []byte(xzMagic)):
		return xz.NewReader(raw)
	case bytes.HasPrefix(head, []byte(lzmaMagic)):
		return lzma.NewReader(raw)
	}
	return raw, nil
}

// gzipStreams reads one gzip stream after another and, like gzip, ignores padding after the last.
type gzipStreams struct {
	current *gzip.Reader
	raw     *bufio.Reader
}

func (g gzipStreams) Read(p []byte) (int, error) {
	g.current.Multistream(false)
	n, err := g.current.Read(p)
	if errors.Is(err, io.EOF) {
		if next, _ := g.raw.Peek(len(gzipMagic)); string(next) == gzipMagic {
			err = g.current.Reset(g.raw)
		}
	}
	return n, err
}

func walkTar(stream io.Reader, visit visitor) error {
	_, plain := stream.(*bufio.Reader)
	reader := tar.NewReader(stream)
	for first := true; ; first = false {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return verifyRest(stream)
		case err != nil && first && (plain || errors.Is(err, tar.ErrHeader)):
			return errFormat
		case err != nil:
			return damaged(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		m, content := tarMember(header), io.Reader(reader)
		if m.kind != regular {
			content = strings.NewReader("")
		}
		if err := visit(m, content); err != nil {
			return err
		}
	}
}

// errAfterBzip2 comes once the checksum has matched, for padding such as bsdtar adds in a pipe.
const errAfterBzip2 = bzip2.StructuralError("bad magic value in continuation file")

// verifyRest reads on through the padding to the compressed stream's checksum.
func verifyRest(stream io.Reader) error {
	const mostPadding = 64 << 20
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, mostPadding)); err != nil && !errors.Is(err, errAfterBzip2) {
		return damaged(err)
	}
	return nil
}

func tarMember(header *tar.Header) member {
	m := member{
		name: header.Name, link: header.Linkname, mode: uint32(header.Mode & 0o7777), modTime: header.ModTime,
		owner:  &Owner{header.Uname, header.Gname, header.Uid, header.Gid},
		device: unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)),
	}
	switch header.Typeflag {
	case tar.TypeDir, 'D': // D is a folder in GNU's incremental archives
		m.kind = folder
	case tar.TypeSymlink:
		m.kind = symlink
	case tar.TypeLink:
		m.kind = hardlink
	case tar.TypeFifo:
		m.kind, m.mode = special, m.mode|unix.S_IFIFO
	case tar.TypeChar:
		m.kind, m.mode = special, m.mode|unix.S_IFCHR
	case tar.TypeBlock:
		m.kind, m.mode = special, m.mode|unix.S_IFBLK
	default:
		m.kind, m.size = regular, header.Size
	}
	return m
}
