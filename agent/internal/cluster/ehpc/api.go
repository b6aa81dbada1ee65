package ehpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aliyun/credentials-go/credentials/providers"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

type service struct {
	scheme, host, version, method string
}

// errNoCredentials replaces the library's own error, which quotes a malformed config.json whole.
var errNoCredentials = errors.New("no usable Alibaba Cloud credentials; set ALIBABA_CLOUD_ACCESS_KEY_ID and " +
	"ALIBABA_CLOUD_ACCESS_KEY_SECRET, or check ~/.aliyun/config.json and the instance's RAM role")

// connect settles the region, endpoints and credentials, once.
func (p *Provider) connect() (err error) {
	if p.credential != nil {
		return nil
	}
	for flag := range strings.SplitSeq(os.Getenv("DEBUG"), ",") {
		if flag == "credential" || flag == "dara" || flag == "tea" {
			return fault.Inputf("DEBUG=%s makes Alibaba Cloud's library print keys, tokens or passwords; unset it", flag)
		}
	}
	if p.region = cmp.Or(p.env.Region, os.Getenv(RegionVariable)); !cluster.IsName(p.region, "-", 63) {
		return fault.Inputf("give --region or set %s, to a region such as cn-hangzhou", RegionVariable)
	}
	ros, err := rosEndpoint(cmp.Or(p.options.ROSEndpoint, os.Getenv(ROSEndpointVariable)), os.Getenv(AccountTypeVariable))
	if err != nil {
		return err
	}
	if p.ros, err = newService("ROS", ros, "2019-09-10", http.MethodPost); err != nil {
		return err
	}
	ehpc := cmp.Or(p.options.EHPCEndpoint, os.Getenv(EHPCEndpointVariable), "ehpc."+p.region+".aliyuncs.com")
	if p.ehpc, err = newService("E-HPC", ehpc, "2018-04-12", http.MethodGet); err != nil {
		return err
	}
	p.credential = providers.NewDefaultCredentialsProvider()
	return nil
}

// rosEndpoint goes by the site where the account was opened, whatever the region.
func rosEndpoint(named, accountType string) (string, error) {
	switch kind := strings.ToLower(strings.TrimSpace(accountType)); {
	case named != "":
		return named, nil
	case kind == "" || kind == "domestic":
		return "ros.aliyuncs.com", nil
	case kind == "international":
		return "ros-intl.aliyuncs.com", nil
	}
	return "", fault.Inputf("%s is %q; set it to Domestic or International", AccountTypeVariable, accountType)
}

func newService(name, endpoint, version, method string) (service, error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Hostname() == "" || strings.TrimSuffix(endpoint, "/") != parsed.Scheme+"://"+parsed.Host {
		return service{}, fault.Inputf("the %s endpoint is not of the form [https://]host[:port]", name)
	}
	loopback := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	if parsed.Scheme != "https" && (parsed.Scheme != "http" || !loopback) {
		return service{}, fault.Inputf("the %s endpoint must use https, as requests carry passwords; http is for loopback only", name)
	}
	return service{parsed.Scheme, parsed.Host, version, method}, nil
}

// A query is a request's parameters. TemplateBody travels in the body, and the others in the URL.
type query map[string]string

// apiError is a reply that is not a success.
type apiError struct {
	Code, Message string
	RequestID     string `json:"RequestId"`
	status        int
	retryAfter    time.Duration
}

func (e *apiError) Error() string {
	if e.Code == "" {
		return fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
	}
	return fmt.Sprintf("%s: %s (request %s)", e.Code, e.Message, e.RequestID)
}

func errorCode(err error) string {
	if api, ok := errors.AsType[*apiError](err); ok {
		return api.Code
	}
	return ""
}

// uncertain reports whether a request that failed may have taken effect.
func uncertain(err error) bool {
	api, answered := errors.AsType[*apiError](err)
	return err != nil && !errors.Is(err, errNoCredentials) && (!answered || api.status >= http.StatusInternalServerError)
}

// call makes a request and decodes its reply. What may have taken effect is only sent again if it
// is a read or carries a token.
func (p *Provider) call(ctx context.Context, s service, action string, q query, reply any) error {
	repeatable := q["ClientToken"] != "" || strings.HasPrefix(action, "List") || strings.HasPrefix(action, "Get") || strings.HasPrefix(action, "Describe")
	var notBefore time.Time
	err := p.env.Retry().Do(ctx, action, func(ctx context.Context) error {
		if err := retry.Sleep(ctx, time.Until(notBefore)); err != nil {
			return err
		}
		err := p.attempt(ctx, s, action, q, reply)
		api, answered := errors.AsType[*apiError](err)
		if answered {
			notBefore = time.Now().Add(api.retryAfter)
		}
		switch {
		case err == nil:
			return nil
		case answered && (strings.HasPrefix(api.Code, "Throttling") || api.status == http.StatusTooManyRequests),
			repeatable && errorCode(err) == "LastTokenProcessing":
			return retry.Throttled(err)
		case repeatable && uncertain(err):
			return err
		}
		return retry.Final(err)
	})
	if err != nil {
		return p.env.Masker.Error(fmt.Errorf("%s: %w", action, err))
	}
	return nil
}

func (p *Provider) attempt(ctx context.Context, s service, action string, q query, reply any) error {
	keys, err := p.credential.GetCredentials()
	if err != nil {
		return errNoCredentials
	}
	p.env.Masker.Add(keys.AccessKeySecret, keys.SecurityToken)
	if s == p.ros {
		q = maps.Clone(q)
		q["RegionId"] = p.region
	}
	body, err := s.send(ctx, action, q, keys)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("the reply of %s is not the expected JSON: %w", s.host, err)
	}
	return nil
}

// pages reads a list to its end. items picks them out of one reply.
func pages[Reply, Item any](ctx context.Context, p *Provider, s service, action string, q query, size int, items func(Reply) ([]Item, int)) ([]Item, error) {
	var all []Item
	for number := 1; ; number++ {
		paged := query{"PageNumber": strconv.Itoa(number), "PageSize": strconv.Itoa(size)}
		maps.Copy(paged, q)
		var reply Reply
		if err := p.call(ctx, s, action, paged, &reply); err != nil {
			return nil, err
		}
		page, total := items(reply)
		if all = append(all, page...); len(page) == 0 || len(all) >= total {
			return all, nil
		}
	}
}
