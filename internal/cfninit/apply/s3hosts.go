package apply

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// s3Hosts are the endpoints of S3 that the node adds to those known by their form.
type s3Hosts []struct{ Region, Hostname string }

// s3Object is what a URL says of an object.
type s3Object struct {
	bucket, region string
	// regionalHost names the same kind of endpoint in another region, if there is such a thing.
	regionalHost func(region string) string
}

func loadS3Hosts(cfnDir string) (s3Hosts, error) {
	path := cmp.Or(os.Getenv("ENDPOINTS_OVERRIDE"), filepath.Join(cmp.Or(cfnDir, "/etc/cfn"), "endpoints-override.json"))
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var override struct {
		Services struct{ AmazonS3 struct{ Endpoints s3Hosts } }
	}
	if err := json.Unmarshal(text, &override); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return override.Services.AmazonS3.Endpoints, nil
}

func (h s3Hosts) parse(target *url.URL) (object s3Object, isS3 bool) {
	object, isS3 = h.listed(strings.ToLower(target.Host))
	if !isS3 {
		object, isS3 = parseAWSHost(strings.ToLower(target.Hostname()), target.Scheme == "https")
	}
	if isS3 && object.bucket == "" {
		object.bucket, _, _ = strings.Cut(strings.TrimPrefix(target.Path, "/"), "/")
	}
	return object, isS3
}

func (h s3Hosts) listed(host string) (s3Object, bool) {
	for _, endpoint := range h {
		if bucket, found := strings.CutSuffix("."+host, "."+strings.ToLower(endpoint.Hostname)); found && endpoint.Hostname != "" {
			return s3Object{bucket: strings.TrimPrefix(bucket, "."), region: cmp.Or(endpoint.Region, awsenv.DefaultRegion)}, true
		}
	}
	return s3Object{}, false
}

// parseAWSHost reads [BUCKET.]SERVICE[.dualstack][.REGION][.vpce].DOMAIN. It is strict, since
// customers name other hosts under these domains, such as load balancers.
func parseAWSHost(host string, secure bool) (s3Object, bool) {
	partitions := awsenv.Partitions()
	i := slices.IndexFunc(partitions, func(p awsenv.Partition) bool { return strings.HasSuffix(host, "."+p.Domain) })
	if i < 0 {
		return s3Object{}, false
	}
	domain := partitions[i].Domain
	labels := strings.Split(strings.TrimSuffix(host, "."+domain), ".")
	pop := func(matches func(string) bool) string {
		if last := len(labels) - 1; last >= 0 && matches(labels[last]) {
			defer func() { labels = labels[:last] }()
			return labels[last]
		}
		return ""
	}
	is := func(word string) func(string) bool { return func(label string) bool { return label == word } }
	private := pop(is("vpce")) != ""
	region := pop(isRegion)
	dualStack := pop(is("dualstack")) != ""
	service, inName, isS3 := parseService(pop(func(string) bool { return true }))
	region = cmp.Or(region, inName)
	// Plain http is signed only where the Python tools do: for the global host and outside amazonaws.com.
	if !isS3 || !secure && region != "" && domain == "amazonaws.com" {
		return s3Object{}, false
	}
	if private {
		pop(func(label string) bool { return strings.HasPrefix(label, "vpce-") })
		pop(is("bucket"))
	}
	object := s3Object{bucket: strings.Join(labels, "."), region: cmp.Or(region, awsenv.DefaultRegion)}
	if !private && (service == "s3" || service == "s3-fips") {
		if labels = append(labels, service); dualStack {
			labels = append(labels, "dualstack")
		}
		object.regionalHost = func(region string) string { return strings.Join(labels, ".") + "." + region + "." + domain }
	}
	return object, true
}

// parseService also reads the older names that hold the region, such as s3-eu-west-1.
func parseService(label string) (service, region string, isS3 bool) {
	switch label {
	case "s3", "s3-external-1":
		return "s3", "", true
	case "s3-fips", "s3-accelerate", "s3-accesspoint", "s3-accesspoint-fips":
		return label, "", true
	}
	for _, service := range []string{"s3-fips", "s3"} {
		if region, found := strings.CutPrefix(label, service+"-"); found && isRegion(region) && !strings.HasPrefix(region, "website-") {
			return service, region, true
		}
	}
	return "", "", false
}

func isRegion(label string) bool {
	words := strings.Split(label, "-")
	_, numbered := parseID(words[len(words)-1])
	return len(words) >= 3 && numbered && words[0] != "s3" && awsenv.CheckRegion(label) == nil
}
