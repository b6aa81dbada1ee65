package ehpc

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestROSEndpointGoesByTheAccount(t *testing.T) {
	for _, c := range []struct{ named, account, want string }{
		{"", "", "ros.aliyuncs.com"},
		{"", "Domestic", "ros.aliyuncs.com"},
		{"", "international\r", "ros-intl.aliyuncs.com"},
		{"ros-intl.vpc-proxy.aliyuncs.com", "International", "ros-intl.vpc-proxy.aliyuncs.com"},
	} {
		endpoint, err := rosEndpoint(c.named, c.account)
		require.NoError(t, err)
		assert.Equal(t, c.want, endpoint)
	}
	_, err := rosEndpoint("", "intl")
	require.ErrorContains(t, err, "Domestic or International")
}
