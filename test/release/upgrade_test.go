//go:build system

package release

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// factsIn gives every value in a command's JSON, except the sentences, whose wording may change, and the
// blanks, which a later release may fill in.
func factsIn(t *testing.T, result clitest.Result) map[string]string {
	var document any
	result.Decode(t, &document)
	facts := map[string]string{}
	walk("", document, func(path string, value any) {
		switch value.(type) {
		case map[string]any, []any:
		default:
			if value != "" && !slices.Contains([]string{".error", ".follower"}, filepath.Ext(path)) {
				facts[path] = fmt.Sprint(value)
			}
		}
	}, func(i int) string { return fmt.Sprintf("[%d]", i) })
	return facts
}

// upgradeAtRest replaces the binary of a node on which nothing runs, and requires the same status of both.
func upgradeAtRest(t *testing.T, n *node, state string) clitest.Status {
	t.Helper()
	old := factsIn(t, n.run("status --json"))
	require.Equal(t, state, old[".state"])
	n.replaceBinary(newBinary(t))
	assertKept(t, old, factsIn(t, n.run("status --json")))
	return n.status()
}

// oldNode runs a release, and follows a file that is at version 1.
func oldNode(t *testing.T, release released.Release, hookScript string) *node {
	n := newNode(t, oldBinary(t, release))
	n.Configure("metadata: metadata.json\nnode_id: a\ninterval: 100ms")
	n.Hook("hook", hookScript)
	n.Write("metadata.json", document("1"))
	return n
}

func TestAHalfAppliedUpdateIsRolledBackAfterAnUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, `echo "$CFN_OLD_METADATA" > from; `+failOnBad)
		n.expect(0, "once --skip install")
		n.Write("metadata.json", document("bad"))
		n.run("cfn-hup --no-daemon")

		assert.Contains(t, upgradeAtRest(t, n, "degraded").Error, "no such share")
		n.Write("metadata.json", document("1"))
		n.startLoop()
		n.AwaitRuns("hook", "bad", "1")
		n.awaitHook("current")
		assert.Equal(t, "bad\n", n.Read("from"))
		assert.Equal(t, []string{"1"}, n.Runs("init"))
	})
}

func TestAFailedInitIsRememberedAfterAnUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, ":")
		n.Write("metadata.json", `{"version": "1", "AWS::CloudFormation::Init": {"config": {"commands": {
		"a": {"command": "echo 1 >> $NODE/init.runs; echo no such share; exit 1"}}}}}`)
		n.expect(1, "once --skip install")

		assert.Contains(t, upgradeAtRest(t, n, "failed").Error, "no such share")
		n.startLoop()
		n.awaitPolls()
		assert.Equal(t, []string{"1"}, n.Runs("init"))
		assert.Equal(t, "failed", n.status().State)
	})
}

func TestAnUpdateBetweenTheOldInitAndTheFirstNewPassIsApplied(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, ":")
		n.expect(0, "cfn-init --stack demo --resource Node")

		upgradeAtRest(t, n, "ok")
		n.Write("metadata.json", document("2"))
		n.expect(0, "cfn-hup --no-daemon")
		assert.Equal(t, []string{"2"}, n.Runs("hook"))
	})
}

// installedFiles are the contents and link targets below the folders that install writes to.
func installedFiles(n *node) map[string]string {
	files := map[string]string{}
	require.NoError(n.T, filepath.WalkDir(n.Dir, func(path string, _ fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, n.Dir+"/")
		if slices.Contains([]string{"bin", "lib", "log", "run"}, name) {
			return fs.SkipDir
		}
		if target, notLink := os.Readlink(path); notLink == nil {
			files[name] = "link to " + target
		} else if path != n.Dir {
			files[name] = n.Read(name)
		}
		return err
	}))
	return files
}

func TestTheOldInstallCanBeUndone(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		for name, commands := range map[string][]string{"at once": {"uninstall"}, "after another install": {"install", "uninstall"}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				n := newNode(t, oldBinary(t, release))
				n.Configure("install: {link_dirs: [aws/bin], source: absent.tar.gz, python: /nonexistent}")
				n.Write("opt/scripts/cfn-hup-runner.sh", "#!/bin/sh\n# the image's own runner\n")
				n.Write("aws/bin/cfn-init", "#!/bin/sh\n# the image's own tool\n")
				before := installedFiles(n)
				n.expect(0, "install --helpers native")
				require.NotEqual(t, before, installedFiles(n))

				n.replaceBinary(newBinary(t))
				for _, command := range commands {
					n.expect(0, command) // only the record says that the helpers are native
				}
				assert.Equal(t, before, installedFiles(n))
			})
		}
	})
}

// The runner that the release installed stays on the image, and must start the new loop.
func TestUpgradeUnderARunningLoopRepeatsNothing(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		for name, loop := range map[string][]string{
			"run":     {"hpc-agent", "run"},
			"service": {"hpc-agent", "run", "--service"},
			"runner":  {"opt/scripts/cfn-hup-runner.sh"},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				binary := oldBinary(t, release)
				cloud := clitest.NewCloudNode(t)
				n := withBinary(cloud.Node, binary)
				publish := func(version string) { cloud.Cloud.Put("Node", document(version)) }
				n.Configure("interval: 100ms\ninit: {stack: demo, resource: Node, signal: Node, url: " + cloud.Cloud.URL + "}")
				n.Hook("hook", ":", "triggers=post.add,post.update")
				n.expect(0, "install --helpers native")
				publish("1")
				stop := n.start(loop[0], loop[1:]...)
				n.AwaitRuns("hook", "1")

				n.awaitHook("current")
				n.replaceBinary(newBinary(t))
				stop()

				n.start(loop[0], loop[1:]...)
				n.awaitPolls()
				publish("2")
				n.AwaitRuns("hook", "1", "2")
				n.Eventually("the node to be ok", func() bool { return n.status().State == "ok" })
				assert.Equal(t, []string{"1"}, n.Runs("init"))
				assert.Equal(t, 1, signals(cloud.Cloud))
			})
		}
	})
}

func signals(cloud *fakecloud.Cloud) (count int) {
	for _, request := range cloud.Requests(fakecloud.CloudFormation) {
		if request.Query.Get("Action") == "SignalResource" {
			count++
		}
	}
	return count
}

// This is how a hook that upgrades the package looks to the agent.
func TestUpgradeInMidHookLetsItFinishOnce(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, `until [ -e proceed ]; do sleep 0.05; done; echo "$CFN_NEW_METADATA" >> finished.runs`)
		stop := n.startLoop()
		n.awaitHook("current")
		n.Write("metadata.json", document("2"))
		n.AwaitRuns("hook", "2")

		n.replaceBinary(newBinary(t))
		stop()
		n.startLoop()
		n.awaitStandBy()
		n.awaitHook("running")
		n.Write("proceed", "")
		n.awaitHook("current")
		n.awaitPolls()

		n.Write("metadata.json", document("3"))
		n.AwaitRuns("finished", "2", "3")
		assert.Equal(t, []string{"2", "3"}, n.Runs("hook"))
		assert.Equal(t, []string{"1"}, n.Runs("init"))
	})
}

func TestAPauseAndTheHistoryOutliveAnUpgrade(t *testing.T) {
	t.Parallel()
	n := oldNode(t, released.Latest, failOnBad)
	n.expect(0, "once --skip install")
	n.Write("metadata.json", document("bad"))
	n.run("cfn-hup --no-daemon")
	n.expect(0, "pause")
	before := factsIn(t, n.expect(0, "history --json"))
	require.NotEmpty(t, before)

	n.replaceBinary(newBinary(t))
	assertKept(t, before, factsIn(t, n.expect(0, "history --json")))
	n.Write("metadata.json", document("2"))
	n.run("cfn-hup --no-daemon")
	assert.Equal(t, []string{"bad"}, n.Runs("hook"))
	n.expect(0, "resume")
	n.expect(0, "cfn-hup --no-daemon")
	assert.Equal(t, []string{"bad", "2"}, n.Runs("hook"))
}

func TestAReleasesLogsArePrivateAfterAnUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, ":")
		n.expect(0, "once --skip install")
		require.NoError(t, os.Chmod(n.Path("log/cfn-init-cmd.log"), 0o644)) // whatever this test's umask
		before := n.Read("log/cfn-init-cmd.log")

		n.replaceBinary(newBinary(t))
		n.startLoop()
		n.Eventually("the logs to be private", func() bool { return len(logs.Exposed(n.Path("log"))) == 0 })
		assert.Equal(t, before, n.Read("log/cfn-init-cmd.log"))
	})
}

func TestABundleHoldsNoOutputThatAReleaseStored(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		for name, ending := range map[string]string{"failed": "exit 1", "timed out": "sleep 600"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				script := "echo printed | tr a-z A-Z; " + ending
				n := oldNode(t, release, script)
				n.Configure("metadata: metadata.json\nnode_id: a\ntimeout: 3s")
				n.expect(0, "once --skip install")
				n.Write("metadata.json", `{"version": "2", "AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "`+script+`"}}}}}`)
				n.run("cfn-hup --no-daemon")
				n.run("once --skip install")

				n.replaceBinary(newBinary(t))
				n.expect(0, "bundle --output plain.tgz")
				assert.NotContains(t, clitest.Tool(t, n.Dir, "tar", "-xzOf", "plain.tgz"), "PRINTED")
				n.expect(0, "bundle --with-output --output whole.tgz")
				assert.Contains(t, clitest.Tool(t, n.Dir, "tar", "-xzOf", "whole.tgz"), "PRINTED")
			})
		}
	})
}

// The release let a site's document answer for the launch template, and stored its value for ParallelCluster's hook.
func TestTheClustersHookReturnsToTheStackWithoutFiring(t *testing.T) {
	t.Parallel()
	const resource = "HeadNodeLaunchTemplate"
	cloud := clitest.NewCloudNode(t)
	n := withBinary(cloud.Node, oldBinary(t, released.Latest))
	n.Configure("metadata: metadata.json\nnode_id: a")
	n.Write("opt/.bootstrapped", "")
	n.Hook("parallelcluster-update", ":", "path=Resources."+resource+".Metadata.version")
	n.Write("metadata.json", `{"version": "site"}`)
	cloud.Cloud.Put(resource, `{"version": "1"}`)
	n.expect(0, "cfn-hup --no-daemon")

	n.replaceBinary(newBinary(t))
	cloud.Cloud.Fail(fakecloud.CloudFormation, fakecloud.Deny)
	n.run("cfn-hup --no-daemon")
	n.expect(0, "cfn-hup --no-daemon")
	cloud.Cloud.Put(resource, `{"version": "2"}`)
	n.expect(0, "cfn-hup --no-daemon")
	assert.Equal(t, []string{"2"}, n.Runs("parallelcluster-update"))
}
