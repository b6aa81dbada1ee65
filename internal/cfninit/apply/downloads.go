package apply

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/mustache"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// lookAhead is how many of a section's downloads may be under way, or waiting on disk, at once.
const lookAhead = 4

// download fetches a URL into a nameless file on the file system that near will be on.
type download func(ctx context.Context, request fetch.Request, credential, near string) (*os.File, error)

func fileRequest(file plan.File) fetch.Request {
	request := fetch.Request{Source: file.Source, SHA256: file.SHA256, Decode: true}
	if file.Context != nil {
		request.MaxSize = mustache.MaxSize
	}
	return request
}

// keptPrivate gives a new copy of a file that others cannot read a mode that keeps it so, if it has none.
func keptPrivate(file plan.File) plan.File {
	if file.Mode == nil && copiesPrivateFile(file) && !statefile.Exists(file.Path) {
		file.Mode = new(privateMode)
	}
	return file
}

const privateMode uint32 = 0o600

func copiesPrivateFile(file plan.File) bool {
	if !file.IsCopy() {
		return false
	}
	const readableByOthers = 0o004
	source, err := os.Stat(file.Source)
	return err == nil && source.Mode()&readableByOthers == 0
}

func archiveRequest(source plan.Source) fetch.Request {
	return fetch.Request{Source: source.URL + source.Path, SHA256: source.SHA256, Decode: true}
}

// readInPlace is false for a local archive with a digest. That is copied first, so that what lands is what was verified.
func readInPlace(source plan.Source) bool { return source.Path != "" && source.SHA256 == "" }

// job prepares one step's input, and has no visible effect.
type job[T io.Closer] func(ctx context.Context, get download) (T, error)

// queue runs a section's jobs ahead of their steps. An early try is a single, silent attempt: if it
// fails the job runs again in its turn, since it may need what an earlier step does, such as a line
// in /etc/hosts.
type queue[T io.Closer] struct {
	jobs []job[T]
	// local marks the jobs that wait for their turn, as an earlier step may write the path that they read.
	local []bool
	early []chan outcome[T]
	next  int

	retrying, oneTry *fetch.Client
	credentials      *credentials
	cancel           []context.CancelFunc
}

type outcome[T any] struct {
	value T
	err   error
}

// newQueue makes its own clients, so that a section sees the CA bundle as earlier ones left it.
func newQueue[T io.Closer](b *build) *queue[T] {
	options := fetch.Options{Network: b.Network, Log: b.log, Wire: b.Logs.Wire, Masker: b.Masker}
	q := &queue[T]{retrying: fetch.New(options), credentials: b.credentials}
	options.Log, options.Retry.Attempts = nil, 1
	q.oneTry = fetch.New(options)
	return q
}

func (q *queue[T]) add(local bool, j job[T]) {
	q.jobs, q.local, q.early = append(q.jobs, j), append(q.local, local), append(q.early, nil)
}

// take returns the result of the next job, for the caller to close.
func (q *queue[T]) take(ctx context.Context) (T, error) {
	turn := q.next
	q.next++
	for i := q.next; i < min(turn+lookAhead, len(q.jobs)); i++ {
		if q.early[i] == nil && !q.local[i] {
			q.start(ctx, i)
		}
	}
	if q.early[turn] != nil {
		if result := <-q.early[turn]; result.err == nil {
			return result.value, nil
		}
	}
	return q.jobs[turn](ctx, q.downloadWith(q.retrying))
}

func (q *queue[T]) start(ctx context.Context, i int) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan outcome[T], 1)
	q.early[i], q.cancel = done, append(q.cancel, cancel)
	go func() {
		value, err := q.jobs[i](ctx, q.downloadWith(q.oneTry))
		done <- outcome[T]{value, err}
	}()
}

// close ends the jobs whose turn never came.
func (q *queue[T]) close() {
	for _, cancel := range q.cancel {
		cancel()
	}
	for _, done := range q.early[q.next:] {
		if done == nil {
			continue
		}
		if result := <-done; result.err == nil {
			_ = result.value.Close()
		}
	}
	q.retrying.Close()
	q.oneTry.Close()
}

func (q *queue[T]) downloadWith(client *fetch.Client) download {
	return func(ctx context.Context, request fetch.Request, credential, near string) (*os.File, error) {
		_, local := fetch.LocalPath(request.Source)
		if !local {
			if err := q.credentials.authorise(&request, credential); err != nil {
				return nil, err
			}
		}
		file, err := atomicfile.Scratch(near)
		if err != nil {
			return nil, err
		}
		if _, err := client.Get(ctx, request, file); err != nil {
			_ = file.Close()
			if local && errors.Is(err, fault.ErrInput) {
				return nil, errors.New(err.Error()) // the document was sound, and a step of it failed
			}
			return nil, err
		}
		return file, nil
	}
}
