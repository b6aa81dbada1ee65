package ehpc

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aliyun/credentials-go/credentials/providers"

	"github.com/hpc-agent/hpc-agent/internal/version"
)

const signatureMethod = "ACS3-HMAC-SHA256"

// request makes a signed call. Alibaba Cloud's own client is not linked for this, because it brings
// a dozen libraries whose start-up work every cfn-* call would pay for.
func (s service) request(ctx context.Context, action string, q query, keys *providers.Credentials) (*http.Request, error) {
	parameters, body := url.Values{}, ""
	headers := map[string]string{
		"host": s.host, "x-acs-action": action, "x-acs-version": s.version,
		"x-acs-date": time.Now().UTC().Format(time.RFC3339), "x-acs-signature-nonce": rand.Text(),
	}
	for key, value := range q {
		if key == "TemplateBody" {
			body, headers["content-type"] = url.Values{key: {value}}.Encode(), "application/x-www-form-urlencoded"
		} else {
			parameters.Set(key, value)
		}
	}
	if keys.SecurityToken != "" {
		headers["x-acs-accesskey-id"], headers["x-acs-security-token"] = keys.AccessKeyId, keys.SecurityToken
	}
	headers["x-acs-content-sha256"] = digest(body)

	encoded := strings.ReplaceAll(parameters.Encode(), "+", "%20")
	request, err := http.NewRequestWithContext(ctx, s.method, s.scheme+"://"+s.host+"/?"+encoded, strings.NewReader(body))
	if err != nil {
		return nil, errors.New("the request cannot be prepared; check the endpoint") // err quotes the URL, passwords included
	}
	var lines strings.Builder
	names := slices.Sorted(maps.Keys(headers))
	for _, name := range names {
		request.Header.Set(name, headers[name])
		fmt.Fprintf(&lines, "%s:%s\n", name, strings.TrimSpace(headers[name]))
	}
	signed := strings.Join(names, ";")
	mac := hmac.New(sha256.New, []byte(keys.AccessKeySecret))
	fmt.Fprint(mac, signatureMethod, "\n", digest(strings.Join([]string{s.method, "/", encoded, lines.String(), signed, digest(body)}, "\n")))
	request.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s,SignedHeaders=%s,Signature=%x", signatureMethod, keys.AccessKeyId, signed, mac.Sum(nil)))
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "hpc-agent/"+version.String())
	return request, nil
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
