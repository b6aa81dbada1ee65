package proc

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stream carries a command's output through a pipe, so that no amount of it fills memory or disk.
type stream struct {
	reader, writer *os.File
	sink           io.Writer
	buffer         []byte
	copied         chan struct{}
}

func newStream(sink io.Writer) (*stream, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s := &stream{reader, writer, sink, make([]byte, 16<<10), make(chan struct{})}
	go func() {
		defer close(s.copied)
		for {
			n, err := reader.Read(s.buffer)
			s.emit(n)
			if err != nil {
				return
			}
		}
	}()
	return s, nil
}

// emit ignores the sink's errors: a full log disk must not stall or fail the command.
func (s *stream) emit(n int) {
	if n > 0 {
		_, _ = s.sink.Write(s.buffer[:n])
	}
}

// name is how /proc shows the pipe.
func (s *stream) name() string {
	if info, err := s.reader.Stat(); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return "pipe:[" + strconv.FormatUint(stat.Ino, 10) + "]"
		}
	}
	return ""
}

// finish takes what the command wrote before it exited, and waits for nothing more.
func (s *stream) finish() {
	_ = s.writer.Close()
	_ = s.reader.SetReadDeadline(time.Now())
	<-s.copied
	defer s.reader.Close()
	if !s.drain() {
		discardRest(s.reader)
	}
}

// drain reports whether the pipe has no writer left.
func (s *stream) drain() (closed bool) {
	const largestPipe = 1 << 20
	raw, err := s.reader.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total <= largestPipe; {
			n, err := unix.Read(int(fd), s.buffer)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if n <= 0 {
				closed = err == nil
				return
			}
			s.emit(n)
			total += n
		}
	})
	return closed
}

// discardRest leaves a reader that lasts as long as the background writers do, and outlives us.
// Closing the pipe instead would kill them with SIGPIPE.
func discardRest(pipe *os.File) {
	cat := exec.Command("/bin/cat") //nolint:noctx // it must outlive every context
	cat.Stdin, cat.Dir, cat.Env = pipe, "/", []string{}
	cat.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_ = unix.SetNonblock(int(pipe.Fd()), false)
	if cat.Start() == nil {
		go func() { _ = cat.Wait() }()
	}
}

// tail keeps the end of a stream.
type tail struct{ data []byte }

// MostOutput is how much is kept of a failed command's output.
const MostOutput = 64 << 10

const (
	tailBytes = 2048
	tailLines = 10
)

// and returns a writer that feeds both t and the optional other.
func (t *tail) and(other io.Writer) io.Writer {
	if other == nil {
		return t
	}
	return io.MultiWriter(t, other)
}

func (t *tail) Write(p []byte) (int, error) {
	// Twice the room, so that most writes move nothing.
	if t.data = append(t.data, p...); len(t.data) > 2*MostOutput {
		t.data = t.data[:copy(t.data, t.data[len(t.data)-MostOutput-1:])]
	}
	return len(p), nil
}

func (t *tail) end(limit int) string { return End(string(t.data), limit) }

func (t *tail) lines() string {
	lines := strings.Split(strings.TrimSpace(t.end(tailBytes)), "\n")
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}

// End is the last limit bytes of output, from the start of a line if there is one: half a URL would escape masking.
func End(output string, limit int) string {
	if len(output) > limit {
		output = output[len(output)-limit:]
		if _, rest, _ := strings.Cut(output, "\n"); strings.TrimSpace(rest) != "" {
			output = rest
		}
	}
	return strings.ToValidUTF8(output, "?")
}

// ReadEnd cuts a text as a command's output is cut for an ExitError.
func ReadEnd(text io.Reader) (lastLines, output string) {
	var last tail
	_, _ = io.Copy(&last, text)
	return last.lines(), last.end(MostOutput)
}
