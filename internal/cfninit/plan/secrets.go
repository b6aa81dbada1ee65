package plan

import (
	"net/url"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/mustache"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// spellings adds to secrets the forms that they take in a Mustache template's output and in a summary.
func spellings(secrets []string) []string {
	var all []string
	for _, value := range secrets {
		all = append(all, value)
		for _, other := range []string{mustache.Escape(value), strings.TrimSpace(value)} {
			if other != value && other != "" {
				all = append(all, other)
			}
		}
	}
	return all
}

// passwords lists the secrets in the Metadata's authentication entries.
func passwords(value *jsondoc.Value) (all []string) {
	for _, entry := range value.Get(AuthenticationKey).Members() {
		for _, key := range []string{"secretKey", "password"} {
			if text := template.Text(entry.Value.Get(key)); text != "" {
				all = append(all, text)
			}
		}
	}
	return all
}

// holdsSecret reports whether the file would get a known secret, or a NoEcho value that is yet to be given.
func (f *File) holdsSecret(entry item) bool {
	holds := func(secret string) bool {
		// Content that is written as a map is escaped in f.Content.
		return secret != "" && (strings.Contains(f.Content, secret) || holdsText(entry.value.Get("content"), secret) || holdsText(f.Context, secret))
	}
	return holds(template.SecretPlaceholder) || slices.ContainsFunc(entry.d.plan.Secrets, holds)
}

// HasSecrets reports whether a document holds a NoEcho value or default, a password or key for downloads, or
// a download's URL that grants access by itself.
func HasSecrets(document *metadata.Document) bool {
	declared := template.New(template.CloudFormation, "", document.Root)
	for name, noEcho := range declared.Secret {
		if noEcho && !document.Root.Get("Parameters", name, "Default").Empty() {
			return true
		}
	}
	for _, snapshot := range document.Snapshots() {
		configs, secrets := Runnable(snapshot)
		if len(secrets) > 0 {
			return true
		}
		for _, config := range configs {
			if slices.ContainsFunc(config.Files, func(f File) bool { return grantsAccess(f.Source) }) ||
				slices.ContainsFunc(config.Sources, func(s Source) bool { return grantsAccess(s.URL) }) {
				return true
			}
		}
	}
	return false
}

// grantsAccess recognises a URL that has a user part, or is presigned.
func grantsAccess(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return strings.Contains(address, "@")
	}
	return parsed.User != nil || strings.Contains(strings.ToLower(parsed.RawQuery), "signature=")
}
