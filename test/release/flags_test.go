//go:build system

package release

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

var (
	// "  -s, --stack NAME   the stack's NAME": one space leads to a value, several to the description.
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S)?`)
	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
)

// flagsIn tells, for each flag and shorthand in a help text, what it is.
func flagsIn(help string) map[string]string {
	flags := map[string]string{}
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		short, long := match[1], match[2]
		if flags[long] = "a switch"; match[3] != "" {
			flags[long] = "takes a value"
		}
		if short != "" {
			flags[short] = "short for " + long
		}
	}
	return flags
}

// commandsUnder lists a command and all below it.
func commandsUnder(n *node, command string) []string {
	all := []string{command}
	if list := commandList.FindStringSubmatch(n.expect(0, command+" --help").Stdout); list != nil {
		for line := range strings.Lines(list[1]) {
			all = append(all, commandsUnder(n, strings.TrimSpace(command+" "+strings.Fields(line)[0]))...)
		}
	}
	return all
}

func TestCommandsAndFlagsAreKept(t *testing.T) {
	t.Parallel()
	old, current := newNode(t, oldBinary(t, released.Latest)), newNode(t, newBinary(t))
	commands := commandsUnder(old, "")
	require.Subset(t, commands, []string{"once", "cfn-init", "fleet publish", "cluster scale", "bundle"})
	for _, command := range commands {
		t.Run("hpc-agent "+command, func(t *testing.T) {
			flags := flagsIn(old.run(command + " --help").Stdout)
			require.Equal(t, "short for --help", flags["-h"])
			help := current.run(command + " --help").Stdout
			// An unknown command gets its parent's help.
			require.Regexp(t, `Usage:\s+(hpc-agent )?`+command+`\b`, help, "the command is gone")
			assertKept(t, flags, flagsIn(help))
		})
	}
}

// Like Python's optparse, the tools take any unambiguous start of a flag, so a new flag can break a script.
func TestAbbreviatedFlagsOfTheToolsAreKept(t *testing.T) {
	t.Parallel()
	old, current := newNode(t, oldBinary(t, released.Latest)), newNode(t, newBinary(t))
	for _, name := range tools {
		flags := flagsIn(old.exec(name, "--help").Stdout)
		require.Contains(t, flags, "--help", name)
		for flag := range flags {
			value := "1" // after a switch, it is an operand
			if flag == "--success" {
				value = "true"
			}
			for end := len("--x"); end <= len(flag); end++ {
				args := []string{flag[:end], value, "--help"}
				if old.exec(name, args...).Code == 0 {
					result := current.exec(name, args...)
					assert.Zero(t, result.Code, "%s %s, for %s: %s", name, flag[:end], flag, result.Stderr)
					break
				}
				require.Less(t, end, len(flag), "the release refuses %s %q", name, args)
			}
		}
	}
}

// everyKey is the release's config file in full, but for `paths`, all of which clitest sets.
const everyKey = `
version: 1
region: us-east-1
timeout: 30m
interval: 60
loop: service
max_retries: 3
metadata: metadata.json
node_id: a
metrics_file: node.prom
init: {stack: demo, resource: Node, configsets: [default], signal: Node, role: node-role, url: "http://127.0.0.1:1"}
install:
  helpers: python
  version: 2.0-33
  source: tools.tar.gz
  sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
  python: /usr/bin/python3
  python_version: 3.12.8
  link_dirs: [links]
  timer: keep
updates: {configsets: [default], when: now, on_failure: release}
fleet: {doorbell: auto, safety_interval: 10m, reports: reports}
`

func TestConfigKeysAreKept(t *testing.T) {
	t.Parallel()
	for _, binary := range []string{oldBinary(t, released.Latest), newBinary(t)} {
		n := newNode(t, binary)
		n.Write("metadata.json", document("1"))
		n.Hook("hook", ":")
		for _, config := range []string{
			everyKey,
			"loop: auto\ninstall: {helpers: native}\nfleet: {doorbell: off}",
			"updates: {when: idle, on_failure: hold}\ninstall: {timer: replace}",
			"loop: off\ninit: {configsets: 'a,b'}\nfleet: {doorbell: bell}",
		} {
			n.Configure(config)
			n.expect(0, "plan --metadata metadata.json --configsets default")
		}
		n.Configure(everyKey + "no_such_key: 1")
		n.expect(2, "plan --metadata metadata.json --configsets default") // so a dropped key would have shown
	}
}

// A key without a value is taken only if it is known.
func TestEveryKeyInTheManualIsKnown(t *testing.T) {
	t.Parallel()
	_, table, _ := strings.Cut(released.Latest.File(t, "docs/configuration.md"), "| Key | Default | Meaning |")
	table, _, _ = strings.Cut(table, "\n\n")
	var keys []string
	for row := range strings.Lines(table) {
		column, _, _ := strings.Cut(strings.TrimPrefix(row, "|"), "|")
		keys = append(keys, namesIn(column)...)
	}
	require.Subset(t, keys, []string{"version", "install.timer", "fleet.reports"})
	n := newNode(t, newBinary(t))
	n.Write("metadata.json", document("1"))
	for _, key := range keys {
		if strings.HasPrefix(key, "paths.") {
			assert.Contains(t, n.Read("config.yaml"), strings.TrimPrefix(key, "paths.")+": ")
			continue
		}
		n.Configure(strings.Replace(key, ".", ":\n  ", 1) + ": null")
		n.expect(0, "plan --metadata metadata.json")
	}
}

// namesIn lists what a page of the manual sets in backticks.
func namesIn(text string) (names []string) {
	for _, match := range regexp.MustCompile("`([\\w.]+)`").FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}
