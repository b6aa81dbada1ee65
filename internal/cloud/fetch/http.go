package fetch

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/version"
)

const (
	mostRedirects = 30
	// mostResignings allows for a wrong region and expired keys in the same download.
	mostResignings = 3
	longestError   = 4 << 10
)

// Authoriser adds credentials to the requests of one download, one at a time.
type Authoriser interface {
	// Authorise is called for every attempt and redirect, with a request that bears no earlier
	// credentials. It may move the request to another host of the same service. Its error is
	// retried unless marked retry.Final.
	Authorise(ctx context.Context, request *http.Request) error
	// Follows reports whether a redirect to another host is authorised too. If not, it is anonymous.
	Follows(target *url.URL) bool
	// Reconsider reports whether authorising the request again could overcome a refusal.
	Reconsider(refusal Refusal) bool
}

// Refusal is a reply to an authorised request that neither serves nor redirects it.
type Refusal struct {
	URL    *url.URL
	Status int
	// Code is S3's error code, such as ExpiredToken.
	Code string
	// Region is where S3 says that the bucket is, if it does.
	Region string
}

func (d *download) fromHTTP(ctx context.Context) error {
	address, err := ParseURL(d.Source)
	if err != nil {
		return fault.Input(err)
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return fault.Input(withoutURL(err))
	} else if request.URL.Host == "" {
		return fault.Inputf("the URL has no host")
	}
	request.Header.Set("User-Agent", "hpc-agent/"+version.String())
	// Reading the body inside the attempt is what gets a truncated one fetched again.
	request.SetResponseHandler(d.receive)

	tries := d.options.Retry.Start(d.name())
	cookies, _ := cookiejar.New(nil) // some sites set one on the way to the file
	client := &retryablehttp.Client{
		HTTPClient: &http.Client{Transport: authorising{d, request.URL}, CheckRedirect: checkRedirect, Jar: cookies},
		RetryMax:   math.MaxInt, // tries does the counting
		CheckRetry: func(ctx context.Context, _ *http.Response, err error) (bool, error) {
			return err != nil && ctx.Err() == nil && tries.Again(withoutURL(err)), nil
		},
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return tries.Delay },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	response, err := client.Do(request)
	if response != nil {
		_ = response.Body.Close()
	}
	return d.explainDenial(tries.GaveUp(withoutURL(err)), address)
}

func (d *download) explainDenial(err error, address *url.URL) error {
	reply, ok := errors.AsType[*StatusError](err)
	if !ok || reply.Status != http.StatusForbidden && reply.Status != http.StatusUnauthorized {
		return err
	}
	switch {
	case IsPresigned(address):
		return fmt.Errorf("%w; %s", err, awsenv.Presigned)
	case d.Denied != nil:
		return fmt.Errorf("%w; %s", err, d.Denied(reply.Code))
	case d.Authoriser == nil && reply.Code != "":
		return fmt.Errorf("%w; the request was not signed: check the object's name, or write a private one as s3://bucket/key", err)
	}
	return err
}

// IsPresigned reports whether a URL of S3 carries its own signature.
func IsPresigned(address *url.URL) bool {
	query := address.Query()
	return query.Has("X-Amz-Signature") || query.Has("Signature")
}

// withoutURL drops the URL that net/http repeats in its errors, query and all.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func checkRedirect(request *http.Request, via []*http.Request) error {
	if len(via) > mostRedirects {
		return retry.Final(fmt.Errorf("more than %d redirects", mostRedirects))
	}
	// It would show a presigned query to the next host.
	request.Header.Del("Referer")
	if request.URL.User == nil {
		request.Header.Del("Authorization")
	}
	return nil
}

func (d *download) receive(response *http.Response) error {
	defer response.Body.Close()
	if response.StatusCode/100 != 2 || response.StatusCode == http.StatusPartialContent {
		return (&StatusError{Status: response.StatusCode}).marked()
	}
	promised := promiseOf(response)
	// S3's checksum is of the object as it was stored, so that is what it must stay.
	encoding := strings.ToLower(response.Header.Get("Content-Encoding"))
	switch {
	case !d.Decode || promised.checksum != nil || !slices.Contains([]string{"gzip", "x-gzip", "deflate"}, encoding):
		return d.store(promised, copyFrom(response.Body))
	case d.SHA256 != "":
		return d.storeEitherForm(promised, encoding, response.Body)
	}
	return d.storeDecoded(encoding, response.Body)
}

// storeEitherForm lets the digest decide: one server calls a .tgz gzip-encoded, and another compresses a text unasked.
func (d *download) storeEitherForm(promised promise, encoding string, body io.Reader) error {
	d.result = Result{}
	mismatch := d.store(promised, copyFrom(body))
	if mismatch == nil || d.result.SHA256 == "" {
		return mismatch
	}
	encoded, err := atomicfile.Scratch(os.TempDir())
	if err != nil {
		return err
	}
	defer encoded.Close()
	size, err := io.Copy(encoded, io.NewSectionReader(d.target, 0, d.result.Size))
	if err != nil {
		return err
	}
	return d.storeDecoded(encoding, io.NewSectionReader(encoded, 0, size))
}

func (d *download) storeDecoded(encoding string, body io.Reader) (err error) {
	var decoded io.Reader
	if encoding == "deflate" {
		decoded, err = zlib.NewReader(body)
	} else {
		decoded, err = gzip.NewReader(body)
	}
	if err != nil {
		return fmt.Errorf("the server calls its reply %s: %w", encoding, err)
	}
	return d.store(promise{size: -1}, func(target io.WriterAt) error {
		if err := copyFrom(decoded)(target); !errors.Is(err, gzip.ErrHeader) {
			return err
		}
		return nil // padding after the last stream, whose checksum has matched
	})
}

// authorising works below http.Client, which therefore has no credentials to copy into a redirect.
type authorising struct {
	*download
	origin *url.URL
}

func (t authorising) RoundTrip(bare *http.Request) (*http.Response, error) {
	authorise := t.Authoriser != nil && (sameSite(t.origin, bare.URL) || t.Authoriser.Follows(bare.URL))
	for resigned := 0; ; resigned++ {
		request := bare.Clone(bare.Context())
		if authorise {
			if err := t.Authoriser.Authorise(request.Context(), request); err != nil {
				return nil, err
			}
		}
		response, err := t.exchange(request)
		if err != nil || response.StatusCode < 300 || response.StatusCode < 400 && response.Header.Get("Location") != "" {
			return response, err
		}
		failure, refusal := t.readRefusal(request.URL, response)
		if !authorise || resigned == mostResignings || !t.Authoriser.Reconsider(refusal) {
			return nil, failure.marked()
		}
	}
}

// sameSite allows the usual move from http to https, and never the reverse.
func sameSite(origin, target *url.URL) bool {
	return strings.EqualFold(origin.Host, target.Host) && (origin.Scheme == target.Scheme || target.Scheme == "https")
}

func (c *Client) readRefusal(from *url.URL, response *http.Response) (*StatusError, Refusal) {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestError))
	var said struct{ Code, Message, Region string }
	if xml.Unmarshal(body, &said) == nil && said.Code != "" {
		// The rest of S3's reply repeats the request, with its token and signature.
		body = []byte(said.Code + ": " + said.Message)
	}
	c.options.Wire.Debugf("Response error: %q", body)
	region := awsenv.BucketRegion(response.Header, said.Region)
	return &StatusError{response.StatusCode, said.Code, said.Message}, Refusal{from, response.StatusCode, said.Code, region}
}
