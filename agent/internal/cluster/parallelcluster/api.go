package parallelcluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// connect finds the region and credentials, once. fileRegion is the one that a configuration names.
func (p *Provider) connect(ctx context.Context, fileRegion string) error {
	if p.api.Config.Region != "" {
		return nil
	}
	imds := awsenv.NewIMDS(nil, p.env.Masker).Briefly()
	region, err := awsenv.Network{Region: cmp.Or(p.env.Region, fileRegion, p.options.NodeRegion)}.FindRegion(ctx, imds)
	if err != nil {
		return fault.Input(err)
	}
	if p.config, err = (awsenv.Network{Region: region}).Config(ctx, imds); err != nil {
		return err
	}
	if _, err := p.config.Credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("no AWS credentials; set AWS_PROFILE or the AWS_ACCESS_KEY_ID variables: %w", err)
	}
	p.api = awsenv.API{Config: p.config, Retry: p.env.Retry()}
	p.stacks = cloudformation.Client{API: p.api}
	return nil
}

// briefly is p for the reads that a command can do without, such as from a subnet with no route to that service.
func (p *Provider) briefly() *Provider {
	brief := *p
	brief.api.Retry.Attempts, brief.api.Retry.Each, brief.api.Retry.Patience = 2, 5*time.Second, 30*time.Second
	brief.api.Retry.Log = nil
	brief.stacks.API = brief.api
	return &brief
}

// A source is a template as a request carries it: inline, or in a bucket.
type source struct {
	text, bucket string
}

// sourceOf decides how a template travels, so that a missing bucket is known before anything is asked.
func (p *Provider) sourceOf(t *template.Template) (source, error) {
	if readable := template.Indented(t.Root); len(readable) <= inlineLimit {
		return source{text: readable}, nil
	}
	s := source{text: template.Compact(t.Root)}
	if len(s.text) <= inlineLimit {
		return s, nil
	}
	s.bucket = p.options.Bucket
	for _, m := range members(t) {
		s.bucket = cmp.Or(s.bucket, template.Text(m.configuration().Get("CustomS3Bucket")))
	}
	if s.bucket == "" {
		return s, fault.Inputf("the template has %d bytes and CloudFormation takes %d inline; give --bucket with an S3 bucket of the region", len(s.text), inlineLimit)
	}
	return s, nil
}

// send uploads a source if it has to, and returns either TemplateBody or TemplateURL.
func (p *Provider) send(ctx context.Context, s source) (body, url string, err error) {
	if s.bucket == "" {
		return s.text, "", nil
	}
	key := fmt.Sprintf("hpc-agent/templates/%x.json", sha256.Sum256([]byte(s.text)))
	if _, err := awsenv.S3(p.config).PutObject(ctx, &s3.PutObjectInput{Bucket: &s.bucket, Key: &key, Body: strings.NewReader(s.text)}); err != nil {
		return "", "", fmt.Errorf("upload the template to s3://%s: %w", s.bucket, err)
	}
	host := "s3." + p.config.Region + "." + awsenv.PartitionOf(p.config.Region).Domain
	if strings.Contains(s.bucket, ".") { // no certificate covers such a subdomain
		return "", "https://" + host + "/" + s.bucket + "/" + key, nil
	}
	return "", "https://" + s.bucket + "." + host + "/" + key, nil
}
