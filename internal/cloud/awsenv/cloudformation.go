package awsenv

import (
	"context"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// CloudFormationEndpoint is the endpoint that the AWS CLI would use.
func CloudFormationEndpoint(loaded aws.Config) (string, error) {
	options := cloudformation.NewFromConfig(loaded).Options()
	if options.BaseEndpoint != nil {
		return *options.BaseEndpoint, nil
	}
	fips := options.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled
	dualStack := options.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled
	return resolveCloudFormation(loaded.Region, fips, dualStack)
}

// RegionalCloudFormation is a region's endpoint for the cfn-* tools. They read no profile, so only
// the environment can ask for FIPS or dual-stack.
func RegionalCloudFormation(region string) (string, error) {
	isTrue := func(name string) bool { return strings.EqualFold(strings.TrimSpace(os.Getenv(name)), "true") }
	return resolveCloudFormation(region, isTrue("AWS_USE_FIPS_ENDPOINT"), isTrue("AWS_USE_DUALSTACK_ENDPOINT"))
}

func resolveCloudFormation(region string, fips, dualStack bool) (string, error) {
	if err := CheckRegion(region); err != nil {
		return "", err
	}
	parameters := cloudformation.EndpointParameters{Region: &region, UseFIPS: &fips, UseDualStack: &dualStack}
	endpoint, err := cloudformation.NewDefaultEndpointResolverV2().ResolveEndpoint(context.Background(), parameters)
	if err != nil {
		return "", fault.Inputf("CloudFormation's endpoint in %s: %v", region, err)
	}
	return endpoint.URI.String() + "/", nil
}
