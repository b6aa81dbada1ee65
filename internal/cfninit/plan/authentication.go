package plan

import (
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Credential is an entry of AWS::CloudFormation::Authentication.
type Credential struct {
	Name string
	// S3 entries have keys or else a role; the others are for HTTP basic authentication.
	S3                           bool
	AccessKeyID, SecretKey, Role string
	Buckets                      []string
	Username, Password           string
	URIs                         []string
}

// String keeps the secrets out of anything that prints a Credential.
func (c Credential) String() string { return c.Name }

// readAuthentication finds fault with the entries only if a download may need them.
func (d *document) readAuthentication() {
	if !d.downloads {
		return
	}
	section := d.metadata.get(AuthenticationKey)
	checkDynamicReferences(section)
	for _, entry := range section.entries() {
		functions := len(d.plan.Unresolved)
		credential, usable := readCredential(entry)
		if d.verbatim && len(d.plan.Unresolved) > functions {
			d.plan.Unresolved = d.plan.Unresolved[:functions] // no download may need this entry
			entry.warnf("skipped: it holds an unresolved CloudFormation function")
		} else if usable {
			d.plan.Credentials = append(d.plan.Credentials, credential)
		}
	}
}

func readCredential(i item) (credential Credential, usable bool) {
	if !i.hasKeys("type", "accessKeyId", "secretKey", "roleName", "buckets", "username", "password", "uris") || i.get("type").unresolved() {
		return credential, false
	}
	credential.Name = i.key
	switch kind, _ := i.value.Get("type").Scalar(); strings.ToLower(kind) {
	case "basic":
		credential.Username, credential.Password = i.get("username").optional(), i.get("password").optional()
		credential.URIs = i.get("uris").texts()
	case "s3":
		credential.S3, credential.Buckets = true, i.get("buckets").texts()
		if !i.get("accessKeyId").blank() && !i.get("secretKey").blank() {
			credential.AccessKeyID, credential.SecretKey = i.get("accessKeyId").text(), i.get("secretKey").text()
		} else if credential.Role = i.get("roleName").optional(); credential.Role == "" {
			i.warnf("skipped: an S3 entry needs accessKeyId with secretKey, or roleName")
			return credential, false
		}
	default:
		i.warnf(`skipped: type must be "S3" or "basic"`)
		return credential, false
	}
	return credential, true
}

func (d *document) readCredentialName(i item) string {
	name := i.optional()
	if name != "" && i.value.Is(jsondoc.String) && d.metadata.value.Get(AuthenticationKey, name) == nil &&
		!i.d.metadata.partial() && !i.d.metadata.get(AuthenticationKey).partial() {
		i.warnf("%s has no entry %q; entries are matched by uris and buckets instead", AuthenticationKey, name)
	}
	return name
}
