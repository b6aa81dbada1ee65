package plan

import (
	"encoding/hex"
	"regexp"
	"strings"
	"sync"

	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// digestSuffix matches #sha256=HEX, and what people write in its place.
var digestSuffix = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?is)#\s*((?:md5|sha-?\d+)(?:sum)?\s*[=:])([^#/]*)$`)
})

// cutDigest takes the #sha256=HEX off the end of a source.
func cutDigest(i item, source string) (location, digest string) {
	match := digestSuffix().FindStringSubmatch(source)
	if match == nil {
		return source, ""
	}
	if !strings.EqualFold(match[1], "sha256=") {
		i.refusef("#%s is never verified; write #sha256=HEX, with what sha256sum prints", match[1])
		return source, ""
	}
	location, digest = strings.TrimRight(strings.TrimSuffix(source, match[0]), " \t\r\n"), strings.TrimSpace(match[2])
	if template.HasPlaceholder(digest) {
		return location, digest
	}
	const size = 32
	if sum, err := hex.DecodeString(digest); err != nil || len(sum) != size {
		i.errorf("#sha256= must be followed by 64 hex digits, as sha256sum prints them")
	}
	return location, strings.ToLower(digest)
}

// checkURL drops the line break that a YAML block leaves at the end.
func checkURL(i item, text string) string {
	i.d.downloads = true
	text = strings.TrimSpace(text)
	scheme, rest, found := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); {
	case i.function() != "":
	case scheme == "s3" && found:
		i.errorf("s3:// is not supported here; write https://BUCKET.s3.REGION.amazonaws.com/KEY")
	case scheme != "http" && scheme != "https" && found:
		i.errorf("%s:// is not supported; use an http or https URL, or an absolute path", scheme)
	case rest == "" || rest[0] == '/':
		i.errorf("is not an http or https URL, or an absolute path")
	}
	return text
}
