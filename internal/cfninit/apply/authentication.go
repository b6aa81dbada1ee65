package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awscredentials "github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/encoding/httpbinding"
	"golang.org/x/text/encoding/charmap"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// credentials chooses among a document's authentication entries. It is safe for concurrent use.
type credentials struct {
	entries []plan.Credential
	// keys has those of the S3 entries, by name.
	keys  map[string]aws.CredentialsProvider
	hosts func() (s3Hosts, error)
}

func newCredentials(entries []plan.Credential, imds *awsenv.IMDS, cfnDir string) *credentials {
	c := &credentials{entries, map[string]aws.CredentialsProvider{}, sync.OnceValues(func() (s3Hosts, error) { return loadS3Hosts(cfnDir) })}
	for _, entry := range entries {
		if entry.Role != "" {
			c.keys[entry.Name] = imds.Role(entry.Role)
		} else if entry.S3 {
			c.keys[entry.Name] = awscredentials.NewStaticCredentialsProvider(entry.AccessKeyID, entry.SecretKey, "")
		}
	}
	return c
}

// authorise gives a download the named entry, or else one that matches, or else leaves it anonymous.
func (c *credentials) authorise(request *fetch.Request, name string) error {
	target, err := fetch.ParseURL(request.Source)
	if err != nil {
		return nil // the download says what is wrong with the URL
	}
	hosts, err := c.hosts()
	if err != nil && len(c.keys) > 0 {
		return err
	}
	object, isS3 := hosts.parse(target)
	switch entry := cmp.Or(c.named(name), c.forBucket(object.bucket), c.forURI(target)); {
	case entry == nil:
		request.Denied = func(code string) string { return whyAnonymous(target, object.bucket, name, code) }
	case !entry.S3:
		request.Authoriser = basicAuthoriser{entry.Username, entry.Password}
		request.Denied = func(string) string {
			return fmt.Sprintf("the request had the user name and password of authentication %q: check them", entry.Name)
		}
	case !isS3:
		return fmt.Errorf("authentication %q is for S3, but %s://%s is not an https endpoint of S3; no keys were sent",
			entry.Name, target.Scheme, target.Host)
	default:
		request.Authoriser = &s3Authoriser{keys: c.keys[entry.Name], hosts: hosts, secure: target.Scheme == "https"}
		signer := "the access key"
		if entry.Role != "" {
			signer = "role " + entry.Role
		}
		signer += fmt.Sprintf(" of authentication %q", entry.Name)
		request.Denied = func(code string) string { return awsenv.Denied(signer, code, awsenv.ReadObject) }
	}
	return nil
}

// whyAnonymous explains the refusal of a download that no entry served.
func whyAnonymous(target *url.URL, bucket, name, code string) string {
	const unsigned = "the request was not signed, as "
	switch {
	case target.User != nil:
		return "the request had the credentials that stand in the URL: check them"
	case name != "":
		return fmt.Sprintf(unsigned+"%s has no entry %q: add it, or correct the name", plan.AuthenticationKey, name)
	case bucket != "":
		return fmt.Sprintf(unsigned+"no entry of %s lists the bucket %q: add it to the buckets of an entry of type S3 with a roleName",
			plan.AuthenticationKey, bucket)
	case code != "":
		return unsigned + "only S3's own https endpoints are sent keys: use one, with an entry in " + plan.AuthenticationKey
	}
	return "the request had no credentials: if it needs some, list the host in the uris of an entry of " + plan.AuthenticationKey
}

func (c *credentials) named(name string) *plan.Credential {
	return c.last(func(entry plan.Credential) bool { return name != "" && entry.Name == name })
}

func (c *credentials) forBucket(bucket string) *plan.Credential {
	return c.last(func(entry plan.Credential) bool { return bucket != "" && slices.Contains(entry.Buckets, bucket) })
}

func (c *credentials) last(matches func(plan.Credential) bool) *plan.Credential {
	for _, entry := range slices.Backward(c.entries) {
		if matches(entry) {
			return &entry
		}
	}
	return nil
}

// forURI prefers the longest match, so that an entry for a path outranks one for its host.
func (c *credentials) forURI(target *url.URL) (best *plan.Credential) {
	longest := 0
	for _, entry := range c.entries {
		for _, uri := range entry.URIs {
			if len(uri) >= longest && covers(uri, target) {
				best, longest = &entry, len(uri)
			}
		}
	}
	return best
}

// covers takes a host[:port], or a URL whose path is whole segments of the target's.
func covers(uri string, target *url.URL) bool {
	if !strings.Contains(uri, "://") {
		return strings.EqualFold(uri, target.Host)
	}
	prefix, err := url.Parse(uri)
	return err == nil && prefix.Scheme == target.Scheme && strings.EqualFold(prefix.Host, target.Host) &&
		strings.HasPrefix(target.JoinPath().Path+"/", strings.TrimSuffix(prefix.Path, "/")+"/")
}

type basicAuthoriser struct{ username, password string }

func (a basicAuthoriser) Authorise(_ context.Context, request *http.Request) error {
	request.SetBasicAuth(latin1(a.username), latin1(a.password))
	return nil
}

func (basicAuthoriser) Follows(*url.URL) bool         { return false }
func (basicAuthoriser) Reconsider(fetch.Refusal) bool { return false }

// latin1 is how Python sends an accent. What it could not send at all goes as UTF-8.
func latin1(text string) string {
	if encoded, err := charmap.ISO8859_1.NewEncoder().String(text); err == nil {
		return encoded
	}
	return text
}

// s3Authoriser signs with Signature Version 4, for the region in the host's name until S3 names another.
type s3Authoriser struct {
	keys   aws.CredentialsProvider
	hosts  s3Hosts
	secure bool

	// region is what S3 named, and move says that it also wants that region's own host.
	region string
	move   bool
	// signed is the last signature's signer and region.
	signer       awsenv.Signer
	signedRegion string
}

func (a *s3Authoriser) Authorise(ctx context.Context, request *http.Request) error {
	object, isS3 := a.hosts.parse(request.URL)
	if !isS3 || fetch.IsPresigned(request.URL) {
		return nil // S3 refuses a presigned request that is signed again
	}
	if a.move && object.regionalHost != nil {
		request.URL.Host, request.Host = object.regionalHost(a.region), ""
	}
	// S3 reads a + as a space, which is how its console writes one, and checks the signature against
	// its own strict spelling of the path.
	request.URL.Path, _ = url.QueryUnescape(request.URL.EscapedPath())
	request.URL.RawPath = httpbinding.EscapePath(request.URL.Path, false)
	a.signedRegion = cmp.Or(a.region, object.region)
	a.signer = awsenv.NewKeySigner(a.keys, "s3", a.signedRegion)
	if err := a.signer.Sign(ctx, request); errors.Is(err, awsenv.ErrNotFound) {
		return retry.Final(err)
	} else if err != nil {
		return err
	}
	return nil
}

func (a *s3Authoriser) Follows(target *url.URL) bool {
	_, isS3 := a.hosts.parse(target)
	return isS3 && (target.Scheme == "https" || !a.secure)
}

func (a *s3Authoriser) Reconsider(refusal fetch.Refusal) bool {
	switch hinted := refusal.Region != ""; {
	case a.signer == nil:
		return false
	case hinted && refusal.Region != a.signedRegion:
		a.region = refusal.Region
	case hinted && refusal.Status == http.StatusMovedPermanently && !a.move:
		a.region, a.move = refusal.Region, true
	case refusal.Code == "ExpiredToken":
		a.signer.Forget()
	default:
		return false
	}
	return true
}
