package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// promise is what a source says of its content before sending it.
type promise struct {
	// size is negative if unknown.
	size     int64
	checksum *checksum
}

func copyFrom(source io.Reader) func(io.WriterAt) error {
	return func(target io.WriterAt) error {
		_, err := io.CopyBuffer(io.NewOffsetWriter(target, 0), struct{ io.Reader }{source}, make([]byte, 128<<10))
		return err
	}
}

// store empties the target, has fill write it, and checks the outcome against the promise.
func (d *download) store(promised promise, fill func(io.WriterAt) error) error {
	if err := d.target.Truncate(0); err != nil {
		return retry.Final(err)
	}
	sink := d.newSink()
	if promised.size > sink.limit {
		return sink.tooLarge
	}
	if sink.bar = d.progressBar(promised.size); sink.bar != nil {
		defer func() { _, _ = sink.bar.Exit(), sink.bar.Clear() }()
	}
	fillErr := fill(sink)
	info, err := d.target.Stat()
	switch {
	case err != nil:
		return retry.Final(err)
	case fillErr != nil && !errors.Is(fillErr, io.ErrUnexpectedEOF):
		return fillErr
	case promised.size >= 0 && info.Size() != promised.size:
		return fmt.Errorf("truncated: got %d of %d bytes", info.Size(), promised.size)
	case fillErr != nil:
		return fmt.Errorf("truncated: %w", fillErr)
	}
	d.result = Result{Size: info.Size()}
	return d.verify(promised.checksum)
}

// verify reads the file back, since S3's parts arrive out of order.
func (d *download) verify(promised *checksum) error {
	var hashes []io.Writer
	digest, wantDigest := sha256.New(), d.Digest || d.SHA256 != ""
	if wantDigest {
		hashes = append(hashes, digest)
	}
	if promised != nil {
		hashes = append(hashes, promised.hash)
	}
	if len(hashes) == 0 {
		return nil
	}
	if _, err := io.Copy(io.MultiWriter(hashes...), io.NewSectionReader(d.target, 0, d.result.Size)); err != nil {
		return retry.Final(err)
	}
	if err := promised.check(); err != nil {
		return err
	}
	if wantDigest {
		d.result.SHA256 = hex.EncodeToString(digest.Sum(nil))
	}
	if d.SHA256 == "" || strings.EqualFold(d.SHA256, d.result.SHA256) {
		return nil
	}
	err := fmt.Errorf("its SHA-256 is %s,\nnot the expected %s", d.result.SHA256, d.SHA256)
	if promised != nil {
		return retry.Final(err) // it arrived intact, so it is another object
	}
	return err
}

// sink bounds and counts what is written to a file.
type sink struct {
	file     *os.File
	limit    int64
	tooLarge error
	bar      *progressbar.ProgressBar
}

func (d *download) newSink() *sink {
	s := &sink{file: d.target, limit: math.MaxInt64}
	var disk unix.Statfs_t
	// Some network and FUSE file systems report no size at all.
	if unix.Fstatfs(int(d.target.Fd()), &disk) == nil && disk.Blocks > 0 {
		free := disk.Bavail
		if os.Geteuid() == 0 {
			free = disk.Bfree
		}
		s.limit = int64(min(free, math.MaxInt64/uint64(disk.Bsize))) * disk.Bsize
		s.tooLarge = retry.Final(fmt.Errorf("larger than the %d MiB that are free on the disk", s.limit>>20))
	}
	if d.MaxSize > 0 && d.MaxSize < s.limit {
		s.limit, s.tooLarge = d.MaxSize, retry.Final(fmt.Errorf("larger than the limit of %d bytes", d.MaxSize))
	}
	return s
}

func (s *sink) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > s.limit {
		return 0, s.tooLarge
	}
	n, err := s.file.WriteAt(p, offset)
	if err != nil {
		return n, retry.Final(err)
	}
	if s.bar != nil {
		_ = s.bar.Add(n)
	}
	return n, nil
}

// progressBar is nil unless someone is watching.
func (d *download) progressBar(size int64) *progressbar.ProgressBar {
	terminal, ok := textfile.Raw(d.options.Progress).(*os.File)
	if !ok || size == 0 || !term.IsTerminal(int(terminal.Fd())) {
		return nil
	}
	return progressbar.NewOptions64(size, progressbar.OptionSetWriter(terminal), progressbar.OptionShowBytes(true),
		progressbar.OptionSetDescription(textfile.Printable(filepath.Base(d.name()))), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}
