package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// ErrNoTLS is why a download with OnlyTLS was refused.
var ErrNoTLS = errors.New("plain http can be altered on the way")

// exchange sends one request, logs the reply, and gives up on a body that stalls.
func (d *download) exchange(request *http.Request) (*http.Response, error) {
	if d.OnlyTLS && request.URL.Scheme != "https" {
		return nil, retry.Final(fmt.Errorf("it leads to %s, and %w", public(request.URL), ErrNoTLS))
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	response, err := d.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel(nil)
		if _, lookup := errors.AsType[*net.DNSError](err); lookup && request.URL.User == nil && secret.UserInfo(request.URL.String()) != "" {
			// In https://to/ken@host the error would quote "to" as the host.
			err = errors.New("cannot look up the host; " + escapeCredentials)
		}
		return nil, err
	}
	headers := response.Header.Clone()
	if headers.Get("Set-Cookie") != "" {
		headers.Set("Set-Cookie", secret.Masked)
	}
	if location, err := response.Location(); err == nil {
		headers.Set("Location", public(location))
	}
	d.options.Wire.Debugf("Response: %d %s [headers: %v]", response.StatusCode, public(request.URL), headers)

	idle := d.options.Idle
	timer := time.AfterFunc(idle, func() { cancel(fmt.Errorf("nothing arrived for %s", idle)) })
	timer.Stop()
	response.Body = &watchedBody{response.Body, timer, idle, cancel}
	return response, nil
}

// public is the part of a URL that holds no credentials.
func public(full *url.URL) string {
	if address := full.String(); full.User == nil && secret.UserInfo(address) != "" {
		return secret.URL(address) // in https://to.k?en@host, what parses as the host is half of a token
	}
	return (&url.URL{Scheme: full.Scheme, Host: full.Host, Path: full.Path, RawPath: full.RawPath}).String()
}

type watchedBody struct {
	io.ReadCloser
	timer  *time.Timer
	idle   time.Duration
	cancel context.CancelCauseFunc
}

// Read times only the wait for the network, so a slow disk is no stall.
func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.idle)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
