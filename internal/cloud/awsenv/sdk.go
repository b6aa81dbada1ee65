package awsenv

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/smithy-go/logging"

	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Config finds credentials, endpoints and (unless n has one) the region as the AWS CLI does.
// It makes no request; Region is empty if nothing but instance metadata could tell it.
func (n Network) Config(ctx context.Context, service *IMDS) (aws.Config, error) {
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(n.Region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return aws.Config{}, fmt.Errorf("AWS configuration: %w", err)
	}
	n.Region = loaded.Region
	loaded.HTTPClient = n.Client()
	if aws.IsCredentialsProvider(loaded.Credentials, (*ec2rolecreds.Provider)(nil)) {
		// The SDK's own client would use the proxy, and fall back on IMDSv1.
		loaded.Credentials = service.Role("")
	} else {
		loaded.Credentials = maskedKeys{loaded.Credentials, service.masker}
	}
	return loaded, nil
}

type maskedKeys struct {
	aws.CredentialsProvider
	masker *secret.Masker
}

func (m maskedKeys) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := m.CredentialsProvider.Retrieve(ctx)
	m.masker.Add(keys.SecretAccessKey, keys.SessionToken)
	return keys, err
}

func (m maskedKeys) Invalidate() {
	if cache, ok := m.CredentialsProvider.(*aws.CredentialsCache); ok {
		cache.Invalidate()
	}
}

// FindRegion returns n's region, else the AWS environment's, else the instance's.
func (n Network) FindRegion(ctx context.Context, service *IMDS) (string, error) {
	region := cmp.Or(n.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if region == "" {
		loaded, err := n.Config(ctx, service)
		if err != nil {
			return "", err
		}
		region = loaded.Region
	}
	if region == "" {
		var err error
		if region, err = service.Briefly().Region(ctx); err != nil {
			return "", fmt.Errorf("cannot tell the region; give --region (%w)", err)
		}
	}
	return region, CheckRegion(region)
}
