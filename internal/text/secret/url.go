package secret

import (
	"regexp"
	"strings"
	"sync"
)

// wordEnds end a URL in running text.
const wordEnds = " \t\r\n'\""

// plainHost matches the start of a URL that may have no credentials, so that a later @ may be part of its
// path, as in registry.example.com/@scope/name. A name without a dot may be half of a token.
var plainHost = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[0-9a-fA-F:.]+\])(?::\d+)?[/?#]`)
})

// atInPath matches the uses of @ that no host can follow: a scope (/@scope/), a version (@1.2.3/), and a
// name at the end that has no dot or port (a.git@main).
var atInPath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/@[\w-]+/|@v?\d+(?:\.\d+){1,2}(?:-[\w-]+)?(?:[/#]|$)|@[\w-]+(?:#[^@]*)?$`)
})

// beforeAt matches a quote in mid-word, and the rest of the word up to an @.
var beforeAt = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^['"]+(?:[^\s,:;)\]}>'"]\S*?)?@`) })

// UserInfo returns what stands between the :// and the @ of one whole URL, whether or not it parses.
func UserInfo(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	return userInfo(scheme, rest)
}

func userInfo(before, rest string) string {
	at := strings.LastIndexByte(rest, '@')
	if at < 0 || strings.HasSuffix(before, "file") && strings.HasPrefix(rest, "/") {
		return ""
	}
	// A token may look like a host and a path, as in v1.abc/def@host. So if in doubt, it is one.
	if plainHost().MatchString(rest) && !strings.Contains(atInPath().ReplaceAllString(rest, "/"), "@") {
		return ""
	}
	if bucket, _, _ := strings.Cut(rest, "/"); strings.HasSuffix(before, "s3") && !strings.ContainsAny(bucket, ":@") {
		return ""
	}
	return rest[:at]
}

// URL returns one whole URL as a message may show it: without credentials, and without its query.
func URL(address string) string {
	if hidden := UserInfo(address); hidden != "" {
		scheme, rest, _ := strings.Cut(address, "://")
		address = scheme + "://" + maskStart(rest, len(hidden))
	}
	bare, _, _ := strings.Cut(address, "?")
	return bare
}

// maskStart hides the first n bytes. If a ? is among them the rest may be a signed query, and goes too.
func maskStart(rest string, n int) string {
	if strings.Contains(rest[:n], "?") {
		return Masked
	}
	return Masked + rest[n:]
}

// maskUserInfo hides the credentials of every URL in running text.
func maskUserInfo(text string) string {
	parts := strings.Split(text, "://")
	for i, part := range parts[1:] {
		end := urlEnd(part)
		if hidden := userInfo(parts[i], part[:end]); hidden != "" {
			parts[i+1] = maskStart(part[:end], len(hidden)) + part[end:]
		}
	}
	return strings.Join(parts, "://")
}

// urlEnd finds the end of a URL in the text after its ://. A first word that can be no host, as in
// "me:pass word@host", is taken for a password with spaces or quotes if an @ follows soon.
func urlEnd(text string) int {
	const longestPassphrase = 64
	wordEnd := func(from int) int {
		if n := strings.IndexAny(text[from:], wordEnds); n >= 0 {
			return from + n
		}
		return len(text)
	}
	if strings.HasPrefix(text, "]") {
		return 0 // a usage text: [scheme://][user:password@]host
	}
	end := wordEnd(0)
	// A quote ends the URL only if it closes a string. In v1.ab'cd@host it does not.
	if word := beforeAt().FindString(text[end:]); word != "" {
		return wordEnd(end + len(word))
	}
	name, port, hasPort := strings.Cut(text[:end], ":")
	isHost := strings.Trim(port, "0123456789.,;:)") == "" && (hasPort || strings.Contains(name, ".") || name == "localhost")
	if isHost || name == "" || strings.ContainsAny(text[:end], "/@$") {
		return end
	}
	following, _, _ := strings.Cut(text[end:min(len(text), end+longestPassphrase)], "\n")
	if at := strings.IndexByte(following, '@'); at >= 0 {
		return wordEnd(end + at)
	}
	return end
}
