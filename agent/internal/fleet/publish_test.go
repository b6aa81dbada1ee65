package fleet_test

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func fixture(t testing.TB, name string) string {
	text, err := os.ReadFile(clitest.Fixture(t, name))
	require.NoError(t, err)
	return string(text)
}

func TestPublishWritesOnlyWhatDiffers(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		assert.True(t, c.release("1").Changed)
		before := c.Stamp("share")
		assert.False(t, c.release("1").Changed)
		assert.Equal(t, before, c.Stamp("share"))
		if c.s3 != nil {
			assert.Equal(t, 3, c.s3.Answers("PUT", http.StatusOK), "the document, its copy in the history, and the index")
			return
		}
		info, err := os.Stat(c.metadata)
		require.NoError(t, err)
		assert.EqualValues(t, 0o600, info.Mode())
		require.NoError(t, os.Chmod(c.metadata, 0o666))
		assert.True(t, c.release("1").Changed, "a copy that nodes refuse is replaced")
	})
}

func TestThePublishedFormIsStable(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Cloud.PutResource("Bare", fakecloud.Resource{Status: "CREATE_COMPLETE", PhysicalID: "lt-0123"})
	c.Expect(0, c.fromStack("Node", "Bare")...)
	assert.Equal(t, fixture(t, "v1/published.json"), c.Read("share/metadata.json"))
	assert.Equal(t, "1\n", c.Expect(0, "cfn-get-metadata", "-r", "Node", "-k", "version").Stdout)

	c.Write("share/metadata.json", strings.Replace(fixture(t, "v1/published.json"), `": 1,`, `": 2,`, 1))
	assert.Contains(t, c.Expect(1, "cfn-get-metadata", "-r", "Node").Stderr, "upgrade")
}

func TestWhatCloudFormationResolvedStaysData(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.PublishInit("1", `{"files": {"$NODE/out": {"content": {"b": {"Ref": "<x>"}, "a": 1}}}}`)
	c.Expect(0, c.fromStack("Node")...)
	c.Expect(0, "cfn-init")
	assert.JSONEq(t, `{"b": {"Ref": "<x>"}, "a": 1}`, c.Read("out"))
}

func TestAPublishedFileReadsAsItsOriginal(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	const yaml = "version: 3.10\nAWS::CloudFormation::Init:\n  config:\n    files:\n      $NODE/out: {content: é, mode: 000640}\n"
	var versions []string
	for _, text := range []string{yaml, "\ufeff" + strings.ReplaceAll(yaml, "\n", "\r\n")} {
		var result fleet.Publication
		c.Expect(0, "fleet", "publish", "--json", "--file", c.Write("node.yaml", text), "--to", c.metadata).Decode(t, &result)
		versions = append(versions, result.Version)
	}
	assert.Equal(t, versions[0], versions[1])
	assert.True(t, json.Valid([]byte(c.Read("share/metadata.json"))))
	assert.Contains(t, c.Read("share/metadata.json"), `"version": 3.10`)
	c.Expect(0, "cfn-init")
	info, err := os.Stat(c.Path("out"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o640, info.Mode())
	assert.Equal(t, "é", c.Read("out"))
}

func TestAFaultPublishesNothing(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Cloud.Put("Other", "{}")
	c.Expect(0, c.fromStack("Node", "Other")...)
	before := c.Stamp("share")
	c.Publish("2")
	fromFile := func(text string) []string {
		return []string{"fleet", "publish", "--file", c.Write("node.yaml", text), "--to", c.metadata}
	}

	assert.Contains(t, c.Expect(2, fromFile("AWS::CloudFormation::Init:\n  configSets: {default: [nope]}\n")...).Stderr, "node.yaml:2")
	assert.Contains(t, c.Expect(2, fromFile("AWS::CloudFormation::Init: {config: {commands: {a: {command: !Ref x}}}}")...).Stderr, "unresolved")
	assert.Contains(t, c.Expect(2, fromFile("")...).Stderr, "is empty")
	assert.Contains(t, c.Expect(1, c.fromStack("Node", "Other", "Typo")...).Stderr, "Typo")
	assert.Contains(t, c.Expect(2, c.fromStack("Node")...).Stderr, "also holds Other")
	assert.Contains(t, c.Expect(2, append(c.fromStack("Node"), "--to", c.reports+"/m.json")...).Stderr, "among the reports")
	c.Expect(2, "fleet", "publish", "--to", c.metadata)
	c.Expect(2, "fleet", "publish", "--to", c.metadata, "--stack", "demo")
	c.Expect(2, "fleet", "publish", "--to", c.metadata, "--file", c.metadata)
	assert.Equal(t, before, c.Stamp("share"))

	assert.Contains(t, c.Expect(0, append(c.fromStack("Node"), "--replace")...).Stderr, "no longer holds Other")
}

func TestPublishingToAnUnmountedShareWarns(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	require.NoError(t, syscall.Chmod(c.Path("share"), 0o1777))
	assert.Contains(t, strings.Join(c.release("2").Warnings, ""), "nodes will not use it")
	c.Setenv(node.PassVariable + "=" + c.Dir)
	assert.Contains(t, c.Expect(1, c.fromStack("Node")...).Stderr, "mount the share")
}

func TestAPublisherCanKeepRunning(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Cloud.Outage(fakecloud.CloudFormation, fakecloud.Deny)
	publisher := c.Start(append(c.fromStack("Node"), "--interval", "100ms")...)
	c.Polls(3)
	c.Cloud.Outage(fakecloud.CloudFormation, 0)
	c.Publish("2")
	c.Eventually("the update", func() bool { return strings.Contains(c.Read("share/metadata.json"), `"2"`) })
	c.Polls(3)
	assert.Zero(t, publisher.Stop(syscall.SIGTERM))
	assert.Equal(t, 1, strings.Count(publisher.Output(), "warning:"))
	assert.Equal(t, 1, strings.Count(publisher.Output(), `"changed"`))
}

// documented is the first block of docs/stacks.md that starts with these words.
func documented(t *testing.T, start string) string {
	page, err := os.ReadFile(clitest.Top(t) + "/docs/stacks.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(page), "\n"+start)
	require.True(t, found)
	block, _, _ := strings.Cut(rest, "```")
	return start + block
}

func TestTheDocumentedHookPublishesOnTheHead(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Configure("interval: 100ms\n")
	c.Write("cfn/hooks.d/00-publish.conf", strings.NewReplacer("/shared/fleet", "$NODE/share", "Compute", "Node").Replace(documented(t, "[publish]")))
	run(c.Node)
	for _, version := range []string{"1", "2"} {
		c.Publish(version)
		c.Eventually("version "+version, func() bool { return strings.Contains(c.Read("share/metadata.json"), `"version": "`+version) })
	}
}
