package apply

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
)

// fetched is the content of one file, downloaded with these authentication entries.
func (h *host) fetched(entries, source, name string) (string, error) {
	err := h.applyMetadata(h.t.Context(), fmt.Sprintf("%s: {%s}\n%s: {config: {files: {$DIR/f: {source: %q, authentication: %q}}}}",
		plan.AuthenticationKey, entries, plan.InitKey, source, name))
	return h.read("f"), err
}

// asS3 makes loopback servers endpoints of S3 in us-east-1.
func (h *host) asS3(addresses ...string) {
	for i, address := range addresses {
		addresses[i] = fmt.Sprintf(`{"Region": "us-east-1", "Hostname": %q}`, strings.TrimPrefix(address, "http://"))
	}
	h.write("endpoints-override.json", `{"Services": {"AmazonS3": {"Endpoints": [`+strings.Join(addresses, ",")+`]}}}`, 0o644)
}

// echoCredentials answers with the path, and the user or the key and scope that asked for it.
func echoCredentials(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		http.Redirect(w, r, to, http.StatusTemporaryRedirect)
	} else if user, password, ok := r.BasicAuth(); ok {
		fmt.Fprint(w, user, ":", password)
	} else if _, scope, ok := strings.Cut(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential="); ok {
		parts := strings.Split(scope, "/")
		fmt.Fprint(w, parts[0], " ", parts[2], " ", parts[3], " ", r.URL.EscapedPath(), r.Header.Get("X-Amz-Security-Token"))
	} else {
		fmt.Fprint(w, "anonymous")
	}
}

func TestWhichEntryIsUsed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web, other, s3, s3Too := serve(t, echoCredentials), serve(t, echoCredentials), serve(t, echoCredentials), serve(t, echoCredentials)
	h.asS3(s3, s3Too)
	entries := fmt.Sprintf(`path: {type: basic, username: path, password: p, uris: ["%s/private/"]},
		host: {type: BASIC, username: host, password: é, uris: "%s"}, named: {type: basic, username: named, password: p},
		keys: {type: S3, accessKeyId: KEY, secretKey: hush-hush, roleName: unused, buckets: listed}`, web, strings.TrimPrefix(web, "http://"))
	for _, c := range []struct{ source, name, want string }{
		{web + "/a", "", "host:\xe9"},
		{web + "/a", "unknown", "host:\xe9"},
		{web + "/private/a", "", "path:p"},
		{web + "/private2/a", "", "host:\xe9"},
		{web + "/private/a", "named", "named:p"},
		{web + "/a?to=/b", "named", "named:p"},
		{web + "/a?to=" + other, "named", "anonymous"},
		{other + "/listed/a", "", "anonymous"},
		{s3 + "/listed/a (1)", "", "KEY us-east-1 s3 /listed/a%20%281%29"},
		{s3 + "/listed/a+b%2Bc", "", "KEY us-east-1 s3 /listed/a%20b%2Bc"},
		{s3 + "/unlisted/a", "", "anonymous"},
		{s3 + "/unlisted/a", "keys", "KEY us-east-1 s3 /unlisted/a"},
		{s3 + "/listed/a?X-Amz-Signature=1", "", "anonymous"},
		{s3 + "/listed/a?to=" + s3Too + "/listed/b", "", "KEY us-east-1 s3 /listed/b"},
		{s3 + "/listed/a?to=" + other, "", "anonymous"},
	} {
		got, err := h.fetched(entries, c.source, c.name)
		require.NoError(t, err)
		assert.Equal(t, c.want, got, c.source)
	}
	silent := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	_, err := h.fetched(entries, silent+"/a", "keys")
	assert.ErrorContains(t, err, "no keys were sent")
}

func TestRoleKeysAreRenewedAndTheRegionIsLearnt(t *testing.T) {
	var issued atomic.Int32
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		if strings.HasSuffix(r.URL.Path, "/node") {
			fmt.Fprintf(w, `{"AccessKeyId": "ROLE", "SecretAccessKey": "hush", "Token": "token%d", "Expiration": "2999-01-01T00:00:00Z"}`, issued.Add(1))
		} else {
			fmt.Fprint(w, "token")
		}
	}))
	h := newHost(t)
	s3 := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-central-1/"):
			w.Header().Set("X-Amz-Bucket-Region", "eu-central-1")
			w.WriteHeader(http.StatusBadRequest)
		case r.Header.Get("X-Amz-Security-Token") == "token1":
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, "<Error><Code>ExpiredToken</Code></Error>")
		default:
			echoCredentials(w, r)
		}
	})
	h.asS3(s3)
	got, err := h.fetched(`role: {type: s3, roleName: node, buckets: [b]}`, s3+"/b/", "")
	require.NoError(t, err)
	assert.Equal(t, "ROLE eu-central-1 s3 /b/token2", got)
}

// Requests are only signed here, and never sent.
func TestPermanentRedirectMovesToTheRegionsHost(t *testing.T) {
	t.Parallel()
	const address = "https://s3.amazonaws.com/b/key"
	entry := plan.Credential{Name: "keys", S3: true, AccessKeyID: "KEY", SecretKey: "hush"}
	download := fetch.Request{Source: address}
	require.NoError(t, newCredentials([]plan.Credential{entry}, nil, t.TempDir()).authorise(&download, "keys"))
	authoriser := download.Authoriser
	var tried []string
	for again := true; again; again = authoriser.Reconsider(fetch.Refusal{Status: http.StatusMovedPermanently, Region: "eu-west-1"}) {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		require.NoError(t, authoriser.Authorise(t.Context(), request))
		assert.NotEmpty(t, request.Header.Get("X-Amz-Content-Sha256"))
		tried = append(tried, request.URL.Host+" "+strings.Split(request.Header.Get("Authorization"), "/")[2])
	}
	assert.Equal(t, []string{"s3.amazonaws.com us-east-1", "s3.amazonaws.com eu-west-1", "s3.eu-west-1.amazonaws.com eu-west-1"}, tried)
	assert.False(t, authoriser.Follows(&url.URL{Scheme: "http", Host: "b.s3.amazonaws.com"}))
}

func TestS3Hosts(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		"https://b.s3.eu-west-1.amazonaws.com/k":                      "b eu-west-1",
		"https://s3.eu-west-1.amazonaws.com/b/k":                      "b eu-west-1",
		"https://my.s3.b.S3-eu-west-1.amazonaws.com:443/k":            "my.s3.b eu-west-1",
		"https://s3-fips.us-gov-west-1.amazonaws.com/b/k":             "b us-gov-west-1",
		"https://b.s3-fips-us-gov-west-1.amazonaws.com/k":             "b us-gov-west-1",
		"http://b.s3.amazonaws.com/k":                                 "b us-east-1",
		"https://s3-external-1.amazonaws.com/b/k":                     "b us-east-1",
		"https://b.s3.cn-north-1.amazonaws.com.cn/k":                  "b cn-north-1",
		"https://s3.us-iso-east-1.c2s.ic.gov/b/k":                     "b us-iso-east-1",
		"https://b.s3.dualstack.eu-west-1.amazonaws.com/k":            "b eu-west-1",
		"https://b.s3-accelerate.dualstack.amazonaws.com/k":           "b us-east-1",
		"https://bucket.vpce-1-a.s3.eu-west-1.vpce.amazonaws.com/b/k": "b eu-west-1",
		"https://b.bucket.vpce-1-a.s3.eu-west-1.vpce.amazonaws.com/k": "b eu-west-1",
		"http://b.s3.eu-west-1.amazonaws.com/k":                       "",
		"https://b.s3-website-eu-west-1.amazonaws.com/k":              "",
		"https://s3-eu-west-1.eu-west-1.elb.amazonaws.com/k":          "",
		"https://b.s3.amazonaws.com.example.com/k":                    "",
		"https://s3.notamazonaws.com/b/k":                             "",
	} {
		target, err := url.Parse(address)
		require.NoError(t, err)
		object, isS3 := s3Hosts{}.parse(target)
		assert.Equal(t, want, strings.TrimSpace(object.bucket+" "+object.region), address)
		assert.Equal(t, want != "", isS3, address)
	}
}

func TestADeniedDownloadSaysHowItWasSigned(t *testing.T) {
	t.Parallel()
	deny := func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<Error><Code>AccessDenied</Code><Message>No</Message></Error>", http.StatusForbidden)
	}
	h, s3, other := newHost(t), serve(t, deny), serve(t, deny)
	h.asS3(s3)
	const entries = `keys: {type: S3, accessKeyId: KEY, secretKey: hush-hush, buckets: [b]}, web: {type: basic, username: u, password: p}`
	for _, c := range []struct{ source, name, want string }{
		{s3 + "/b/a", "", `signed by the access key of authentication "keys": allow it s3:GetObject`},
		{s3 + "/c/a", "", `not signed, as no entry of AWS::CloudFormation::Authentication lists the bucket "c"`},
		{s3 + "/c/a", "kyes", `has no entry "kyes"`},
		{s3 + "/b/a?X-Amz-Signature=1", "", "may have expired"},
		{other + "/b/a", "", "only S3's own https endpoints"},
		{other + "/b/a", "web", `password of authentication "web"`},
	} {
		_, err := h.fetched(entries, c.source, c.name)
		assert.ErrorContains(t, err, c.want)
	}
}
