package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/host/unpack"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

const (
	distribution = "aws-cfn-bootstrap"
	// largestArchive is far above both the tools' archive and Python's source.
	largestArchive = 512 << 20
)

func archiveName(version string) string { return distribution + "-py3-" + version + ".tar.gz" }

// archiveURL is where the region gets the tools. It is unconfirmed in partitions newer than the recipe.
func archiveURL(region, version string) (address string, confirmed bool) {
	partition := awsenv.PartitionOf(region)
	bucket := "s3." + region + "." + partition.Domain
	confirmed = true
	switch partition.ID {
	case "aws", "aws-us-gov":
		bucket = "s3.amazonaws.com"
	case "aws-cn":
		bucket = "s3.cn-north-1.amazonaws.com.cn/cn-north-1-aws-parallelcluster"
	case "aws-iso", "aws-iso-b":
	default:
		confirmed = false
	}
	return "https://" + bucket + "/cloudformation-examples/" + archiveName(version), confirmed
}

func pythonURL(region, version string) string {
	if partition := awsenv.PartitionOf(region); partition.Isolated {
		return fmt.Sprintf("https://%[1]s-aws-parallelcluster.s3.%[1]s.%s/archives/dependencies/python/Python-%s.tgz",
			region, partition.Domain, version)
	}
	return fmt.Sprintf("https://www.python.org/ftp/python/%[1]s/Python-%[1]s.tgz", version)
}

func checkVersion(key, version string) error {
	if version == "" || strings.Trim(strings.ToLower(version), "abcdefghijklmnopqrstuvwxyz0123456789.-_+") != "" {
		return fault.Inputf("install.%s: %q is not a version", key, version)
	}
	return nil
}

// findRegion falls back as the recipe does, since images are also built off EC2.
func (j *job) findRegion(ctx context.Context) error {
	if j.region != "" {
		return nil
	}
	region, err := awsenv.Network{CfnDir: j.paths.Cfn}.FindRegion(ctx, j.IMDS)
	if errors.Is(err, fault.ErrInput) || ctx.Err() != nil {
		return errors.Join(err, context.Cause(ctx))
	} else if err != nil {
		region = awsenv.DefaultRegion
		j.Logs.Agent.Warnf("Assuming %s: %v", region, err)
	}
	j.region = region
	return nil
}

func (j *job) download(ctx context.Context, request fetch.Request, target *os.File) (fetch.Result, error) {
	policy := fetch.Policy(0)
	policy.Attempts, policy.Fixed = 4, cmp.Or(j.retryDelay, 5*time.Second) // the recipe's three retries
	client := fetch.New(fetch.Options{
		Network: awsenv.Network{Region: j.region, CfnDir: j.paths.Cfn}, IMDS: j.IMDS, Retry: policy,
		Log: j.Logs.Agent, Wire: j.Logs.Wire, Masker: j.Masker, Progress: j.Progress,
	})
	defer client.Close()
	request.MaxSize = largestArchive
	request.OnlyTLS = request.SHA256 == "" // root runs what arrives
	return client.Get(ctx, request, target)
}

// checkArchive reads all of the archive, and looks for the distribution's name among its members.
func checkArchive(ctx context.Context, archive *os.File) error {
	names, err := unpack.Names(ctx, archive)
	if err != nil {
		return err
	}
	for _, name := range names {
		top, _, _ := strings.Cut(path.Clean(name), "/")
		if strings.HasPrefix(strings.ReplaceAll(strings.ToLower(top), "_", "-"), distribution) {
			return nil
		}
	}
	if len(names) == 0 {
		return errors.New("the archive is empty")
	}
	return fmt.Errorf("this is not %s: the archive begins with %q", distribution, names[0])
}

// nameForPip ends as the source does, since pip tells formats by their names.
func nameForPip(source, version string) string {
	bare, _, _ := strings.Cut(source, "?")
	name := path.Base(bare)
	if slices.Contains([]string{".gz", ".tgz", ".bz2", ".xz", ".tar", ".zip", ".whl"}, path.Ext(name)) {
		return name
	}
	return archiveName(version)
}
