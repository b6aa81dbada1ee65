package fleet_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestADryRunAgreesWithThePublish(t *testing.T) {
	t.Parallel()
	both := func(c *cluster, code int, want string, args []string) {
		c.T.Helper()
		for _, flag := range []string{"--dry-run", "--dry-run=false"} {
			ran := c.Expect(code, append(args, flag)...)
			assert.Contains(c.T, ran.Stdout+ran.Stderr, want, flag)
		}
	}
	t.Run("the same bytes", func(t *testing.T) {
		t.Parallel()
		c := onFiles(t)
		c.Expect(0, c.publishing("1")...)
		c.Configure(c.settings() + "updates: {configsets: [default]}") // which would refuse the file if it were new
		both(c, 0, "Unchanged", c.publishing("1"))
	})
	t.Run("a withdrawn version in a hook", func(t *testing.T) {
		t.Parallel()
		c := onFiles(t)
		c.Expect(0, c.publishing("1")...)
		c.Expect(0, c.publishing("2")...)
		c.Expect(0, "fleet", "rollback")
		c.Setenv(node.PassVariable + "=" + c.Dir)
		both(c, 0, "Skipped: version "+versionOf(t, "2"), c.publishing("2"))
	})
	t.Run("waves for a stack in progress", func(t *testing.T) {
		t.Parallel()
		s := newScripted(onFiles(t), 2)
		s.Cloud.PutResource("Node", fakecloud.Resource{Status: "UPDATE_IN_PROGRESS"})
		both(s.cluster, 1, "no wave could pass", append(s.fromStack("Node"), "--waves=1"))
	})
}

func TestADryRunListsTheReportsOnce(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	require.Zero(t, c.publishCommand("true").Code)
	c.follower("a")
	c.wait(1)
	var lists atomic.Int32
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if r.URL.Query().Has("list-type") {
			lists.Add(1)
		}
		return 0, ""
	})
	c.status()
	once := lists.Swap(0)
	assert.Contains(t, c.publishCommand("false", "--waves=1", "--dry-run").Stdout, "It changes 1 of kind default:\n  a\n")
	assert.Equal(t, once, lists.Load())
}
