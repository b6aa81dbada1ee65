package awsenv

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// S3 returns a client that also suits S3-compatible stores.
func S3(loaded aws.Config) *s3.Client {
	return s3.NewFromConfig(loaded, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, DefaultRegion)
		o.DisableLogOutputChecksumValidationSkipped = true
		PreferNamedEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		endpoint, err := url.Parse(aws.ToString(o.BaseEndpoint))
		if err != nil || endpoint.Host == "" {
			return
		}
		// Alibaba's OSS refuses trailing checksums and path style; a bare host has no bucket subdomains.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		host := endpoint.Hostname()
		o.UsePathStyle = net.ParseIP(host) != nil || !strings.Contains(host, ".") || endpoint.Port() != ""
	})
}

// BucketClient follows a bucket to its own region, and leaves retries to its caller. It is safe for concurrent use.
type BucketClient struct {
	config aws.Config
	client atomic.Pointer[s3.Client]
}

// NewBucketClient starts in loaded's region.
func NewBucketClient(loaded aws.Config) *BucketClient {
	loaded.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	b := &BucketClient{config: loaded}
	b.client.Store(S3(loaded))
	return b
}

// Do makes a request. If S3 answers that the bucket is in another region, it and all later ones go there.
func (b *BucketClient) Do(request func(*s3.Client) error) error {
	client, moved := b.client.Load(), b.config
	err := request(client)
	if reply := Refusal(err); reply != nil {
		if moved.Region = BucketRegion(reply.Header, ""); moved.Region != "" && moved.Region != client.Options().Region {
			b.client.Store(S3(moved))
			return request(b.client.Load())
		}
	}
	return err
}

// BucketRegion is the region that S3's refusal names in its headers, or else in its body, or "".
func BucketRegion(headers http.Header, inBody string) string {
	if region := cmp.Or(headers.Get("X-Amz-Bucket-Region"), inBody); CheckRegion(region) == nil {
		return region
	}
	return ""
}

// Refusal is the reply behind an error of the SDK, or nil if the service did not refuse.
func Refusal(err error) *smithyhttp.Response {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.HTTPStatusCode() >= 300 {
		return reply.Response
	}
	return nil
}

// CheckBucket refuses the keys that some tools take as s3://KEY:SECRET@bucket, before they are sent as its name.
func CheckBucket(name string) error {
	if strings.ContainsAny(name, ":@") && !strings.HasPrefix(name, "arn:") {
		return fault.Inputf("an s3:// URL takes no keys; they are found as the AWS CLI finds them")
	}
	return nil
}
