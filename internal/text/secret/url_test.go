package secret_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

func TestATokenThatLooksLikeAHostIsMasked(t *testing.T) {
	t.Parallel()
	for _, token := range []string{
		"v1.MadeUp/Secret", "v1.MadeUp/Secret/", "v1.MadeUp#Secret", "v1.MadeUp?Secret", "v1.MadeUp:443/Secret", "/MadeUp/Secret",
		"v1.MadeUp'Secret", `v1.MadeUp/a"Secret`, "localhost/Secret", "v1.MadeUp/@a/Secret",
	} {
		for _, place := range []string{"example.com/a.tgz", "example.com", "10.0.0.1/a.tgz", "mirror:8080/a.tgz", "[::1]/a", "example.com/a.git@v1"} {
			address := "https://" + token + "@" + place
			assert.NotRegexp(t, "MadeUp|Secret", secret.URL(address))
			assert.NotRegexp(t, "MadeUp|Secret", (*secret.Masker)(nil).Mask("get '"+address+"': refused"))
		}
	}
	assert.Equal(t, "http://****@mirror/a.tgz", secret.URL("http://v1.MadeUp/Secret@mirror/a.tgz"))
	for _, harmless := range []string{"https://example.com/@scope/name@1.2.3/a.js", "git+https://example.com/a.git@v1.2#egg=a"} {
		assert.Equal(t, harmless, secret.URL(harmless))
	}
}
