// Package fetch is the one downloader. It streams an http(s) URL, an s3:// object or a local file
// into a file, and checks that what arrived is whole.
package fetch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Options configure a Client. Each may be left out.
type Options struct {
	Network awsenv.Network
	// IMDS supplies the instance role to s3:// downloads.
	IMDS *awsenv.IMDS
	// Retry defaults to Policy(time.Second).
	Retry retry.Policy
	// Idle is how long a body may stall. Default 60 s. A download as a whole has no limit.
	Idle time.Duration
	// Log hears of retries, and Wire of every response.
	Log, Wire *zap.SugaredLogger
	Masker    *secret.Masker
	// Progress gets a progress bar if it is a terminal.
	Progress io.Writer
}

// Client downloads. It is safe for concurrent use.
type Client struct {
	options   Options
	transport http.RoundTripper
}

// New makes a client. It reads no file and makes no request.
func New(options Options) *Client {
	silent := zap.NewNop().Sugar()
	options.Log, options.Wire = cmp.Or(options.Log, silent), cmp.Or(options.Wire, silent)
	options.Idle = cmp.Or(options.Idle, 60*time.Second)
	if options.Retry.Attempts == 0 {
		options.Retry = Policy(time.Second)
	}
	options.Retry.Log = options.Log
	return &Client{options, options.Network.Transport()}
}

// Close drops idle connections. The client can still be used.
func (c *Client) Close() { (&http.Client{Transport: c.transport}).CloseIdleConnections() }

// Request is one thing to download.
type Request struct {
	// Source is an http, https, s3 or file URL, or a path.
	Source string
	// Authoriser, if set, adds credentials to http(s) requests.
	Authoriser Authoriser
	// Denied, if set, says after HTTP 401 or 403 which credentials were sent, and what to change. Code is S3's.
	Denied func(code string) string
	// SHA256, in hex, is what the content must hash to.
	SHA256 string
	// OnlyTLS refuses every request in plain http, also that of a redirect or to an S3 endpoint.
	OnlyTLS bool
	// Digest asks for Result.SHA256 even though there is nothing to compare it with.
	Digest bool
	// Decode undoes a Content-Encoding of gzip or deflate, which some servers apply unasked.
	Decode bool
	// MaxSize bounds the content. Zero leaves only the free space as a bound.
	MaxSize int64
}

// Result describes what arrived.
type Result struct {
	Size int64
	// SHA256 is in lower-case hex, and empty unless it was asked for.
	SHA256 string
}

// Get replaces the content of target, which must be open for reading and writing, and rewinds it.
// After an error, whose text is masked and names the source, the content is of no use.
func (c *Client) Get(ctx context.Context, request Request, target *os.File) (Result, error) {
	d := &download{Client: c, Request: request, target: target}
	err := d.run(ctx)
	if err == nil {
		_, err = target.Seek(0, io.SeekStart)
	}
	if err != nil {
		return Result{}, c.options.Masker.Error(fmt.Errorf("download %s: %w", d.name(), fault.Interrupted(ctx, err)))
	}
	return d.result, nil
}

// download is one call of Get.
type download struct {
	*Client
	Request
	target *os.File
	result Result
}

// name is the source without credentials, and without its query, which may be a signature.
func (d *download) name() string {
	if _, local := LocalPath(d.Source); local {
		return d.Source
	}
	return d.options.Masker.Mask(secret.URL(d.Source))
}

// LocalPath returns the file that source names, if it names one.
func LocalPath(source string) (path string, local bool) {
	if parsed, err := url.Parse(source); err == nil && parsed.Scheme == "file" {
		return parsed.Path, true
	}
	return source, !strings.Contains(source, "://") || strings.HasPrefix(source, "/")
}

func (d *download) run(ctx context.Context) error {
	if path, local := LocalPath(d.Source); local {
		return d.fromFile(ctx, path)
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(d.Source), "://")
	switch strings.ToLower(scheme) {
	case "http", "https":
		return d.fromHTTP(ctx)
	case "s3":
		return d.fromS3(ctx, rest)
	}
	return fault.Inputf("%s:// is not supported; use https://, http://, s3:// or a local path", scheme)
}

func (d *download) fromFile(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fault.Input(err)
	} else if !info.Mode().IsRegular() {
		return fault.Inputf("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return fault.Input(err)
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	return d.store(promise{size: info.Size()}, copyFrom(file))
}
