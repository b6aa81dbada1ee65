package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

func inFile() fault.Place { return fault.Place{File: "doc"} }

// metadataOf takes the value of the Init key, in YAML.
func metadataOf(t testing.TB, init string) *jsondoc.Value {
	value, err := jsondoc.ParseYAML([]byte(init))
	require.NoError(t, err)
	return jsondoc.NewMap().Set(InitKey, value)
}

func checkFile(value *jsondoc.Value) fault.Report {
	return Check(metadata.Snapshot{Metadata: value, Place: inFile()})
}

func configOf(t *testing.T, sections string) (*Config, fault.Report) {
	plan, report := NewPlan(metadataOf(t, "config: {"+sections+"}"), inFile(), nil)
	require.Len(t, plan.Configs(), 1)
	return plan.Configs()[0], report
}

func names(plan Plan) string {
	var all []string
	for _, config := range plan.Configs() {
		all = append(all, config.Name)
	}
	return strings.Join(all, ",")
}

func text(findings []fault.Finding) string { return strings.Join(fault.Strings(findings), "\n") }

func TestConfigSets(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ sets, requested, want, failure string }{
		{`{default: [a, [b, {ConfigSet: x}]], x: a}`, "default", "a,b,a", ""},
		{`{x: [a], y: []}`, "x,y,x", "a,a", ""},
		{`{x: [a]}`, "default", "", `no config set is named "default"; choose with --configsets from: x`},
		{`{x: [a]}`, "x, x", "", `no config set is named " x"`},
		{`{x: a, y: [aa]}`, "x", "", `configSets.y[0]: no config is named "aa"; did you mean "a"?`},
		{`{x: a, y: {ConfigSet: z}}`, "x", "", `no config set is named "z"`},
		{`{x: a, y: {ConfigSet: z}, z: [{ConfigSet: y}]}`, "x", "", "circle: y → z → y"},
		{`{x: [{configSet: y}]}`, "x", "", `must be a config's name`},
		{`[a]`, "x", "", "must be a map, not a list"},
		{`{x: a, y: [broken, !Ref Extra]}`, "x", "a", ""},
	} {
		metadata := metadataOf(t, `{a: {}, b: {}, config: {}, broken: {files: 1}, configSets: `+c.sets+`}`)
		plan, report := NewPlan(metadata, inFile(), strings.Split(c.requested, ","))
		assert.Equal(t, c.want, names(plan), c.sets)
		assert.Contains(t, text(report.Errors), c.failure, c.sets)
		assert.Equal(t, c.failure == "", report.Err() == nil, c.sets)
	}
}

func TestExpansionIsBounded(t *testing.T) {
	t.Parallel()
	sets := "s0: []"
	for n := 1; n <= 100; n++ {
		sets += fmt.Sprintf(", s%d: [{ConfigSet: s%d}, {ConfigSet: s%[2]d}]", n, n-1)
	}
	metadata := metadataOf(t, "configSets: {"+sets+"}")
	_, report := NewPlan(metadata, inFile(), []string{"s100"})
	assert.ErrorContains(t, report.Err(), "more than the limit of 10000")
	_, report = NewPlan(metadata, inFile(), []string{"s5"})
	assert.NoError(t, report.Err())

	var groups string
	for n := range 100 {
		groups += fmt.Sprintf("g%d: {},", n)
	}
	_, report = NewPlan(metadataOf(t, "{a: {groups: {"+groups+"}}, configSets: {default: ["+strings.Repeat("a,", 5001)+"]}}"), inFile(), nil)
	assert.ErrorContains(t, report.Err(), "more than the limit of 500000 steps")
}

func TestNoInit(t *testing.T) {
	t.Parallel()
	for _, metadata := range []*jsondoc.Value{nil, jsondoc.NewMap(), metadataOf(t, "{}"), metadataOf(t, `""`)} {
		plan, report := NewPlan(metadata, inFile(), []string{"any"})
		assert.True(t, plan.NoInit)
		assert.Equal(t, fault.Report{}, report)
	}
	_, report := NewPlan(jsondoc.NewMap().Set("AWS::Cloudformation::Init", jsondoc.NewMap()), inFile(), nil)
	assert.Contains(t, text(report.Warnings), "did you mean")
}

func TestCheckCoversEverySetOnce(t *testing.T) {
	t.Parallel()
	report := checkFile(metadataOf(t, `
configSets: {default: [good], update: [bad, bad], other: [bad]}
good: {}
bad:
  commands:
    one: {test: "true"}
    two: {command: !Sub "${x}"}`))
	assert.Equal(t, []string{
		`doc:6: AWS::CloudFormation::Init.bad.commands.one: needs the key "command"`,
		"unresolved CloudFormation functions; give --param NAME=VALUE for:\n  x (doc:7)",
	}, fault.Strings(report.Errors))
}

func TestFindings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ sections, failure, warning string }{
		{`packages: {yum: []}, groups: {g: ""}, users: null, sources: [], files: "", services: {windows: {}}`, "", ""},
		{`comands: {}`, "", `did you mean "commands"?`},
		{`packages: {pacman: {a: []}}`, "", "unknown package manager"},
		{`packages: {yum: [a]}`, "must be a map, not a list", ""},
		{`groups: {g: {gid: ten}}`, `"ten" is not a whole number`, ""},
		{`sources: {/a: "ftp://h/a.tar"}`, "ftp:// is not supported", ""},
		{`sources: {/a: ""}`, "needs the URL or path", ""},
		{`files: {a: {content: x}}`, "must be absolute", ""},
		{`files: {/a/: {content: x}}`, "must end in a file's name", ""},
		{`files: {/a: {mode: "644"}}`, "needs content or a source", ""},
		{`files: {/a: {source: example.com/hosts}}`, "not an http or https URL", ""},
		{`files: {/a: {source: "s3://b/k"}}`, "write https://BUCKET", ""},
		{`files: {/a: {source: "http://h/a", authentication: x}}`, "", `has no entry "x"`},
		{`files: {/a: {content: x, source: "http://h/a"}}`, "", "ignored because content is set"},
		{`files: {/a: {content: abcde, encoding: base64}}`, "not valid base64", ""},
		{`files: {/a: {content: x, encoding: Base64}}`, "", "taken as plain"},
		{`files: {/a: {content: "{{#a}}", context: {}}}`, "never closed", ""},
		{`files: {/a: {mode: "120777"}}`, "needs its target", ""},
		{`commands: {a: {command: []}}`, "at least a program", ""},
		{`commands: {a: {command: x, env: {"A=B": c}}}`, "cannot be the name", ""},
		{`commands: {a: {command: x, ignoreErrors: "on"}}`, "", "counts as false"},
		{`services: {windows: {a: {}}}`, "Windows services are not supported", ""},
		{`services: {upstart: {a: {}}}`, "", "unknown service manager"},
		{`services: {systemd: {a: {files: [/a]}}}`, "", "not among this config's files"},
		{`files: {/a: {content: x}}, services: {systemd: {a: {files: /a}}}`, "", "write it as a list"},
	} {
		_, report := configOf(t, c.sections)
		for want, got := range map[*string]string{&c.failure: text(report.Errors), &c.warning: text(report.Warnings)} {
			assert.Contains(t, got, *want, c.sections)
			assert.Equal(t, *want == "", got == "", "%s: %s", c.sections, got)
		}
	}
}

func TestModes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		written string
		want    uint32
		finding string
	}{
		{`"000400"`, 0o400, ""}, {`"644"`, 0o644, ""}, {`644`, 0o644, ""}, {`" 104755 "`, 0o4755, ""}, {`"0o750"`, 0o750, ""},
		{`"256"`, 0o400, `unquoted 0400, and is read as that; quote the value, as in "000400"`},
		{`000644`, 0o644, `deliver the unquoted 000644 as decimal "420"`},
		{`"292"`, 0o444, `unquoted 0444`}, {`"511"`, 0o511, "which both allow"}, {`"800"`, 0, "not an octal mode"},
		{`"rw-r--r--"`, 0, "not an octal mode"}, {`""`, 0, "not an octal mode"},
	} {
		config, report := configOf(t, `files: {/a: {content: x, mode: `+c.written+`}}`)
		findings := text(report.Errors) + text(report.Warnings)
		assert.Contains(t, findings, c.finding)
		assert.Equal(t, c.finding == "", findings == "", findings)
		if assert.Equal(t, c.want == 0, report.Err() != nil, c.written) && c.want != 0 {
			assert.Equal(t, c.want, *config.Files[0].Mode, c.written)
		}
	}
}

func TestContent(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]string{
		`content: ""`: "",
		`content: {}`: "{}",
		`content: {z: "true", n: "10", é: [1, "<&/>"]}`:        `{"z": "true", "n": "10", "\u00e9": [1, "<&/>"]}`,
		`content: "aG k*=\n", encoding: base64`:                "hi",
		`content: "{{a}}"`:                                     "{{a}}",
		`content: "{{a}}", context: {a: 1}`:                    "1",
		`content: ["{{a}}"], context: {a: 1}`:                  `["{{a}}"]`,
		`content: e3thfX0=, encoding: base64, context: {a: 1}`: "{{a}}",
	} {
		config, report := configOf(t, `files: {/a: {`+keys+`}}`)
		require.NoError(t, report.Err())
		assert.Equal(t, want, config.Files[0].Content, keys)
	}
}

func TestScalarsAndOrder(t *testing.T) {
	t.Parallel()
	config, report := configOf(t, `
		packages: {rubygems: {g: 3.10}, dnf: {b: [], a: ["1", 2]}, rpm: {r: /r.rpm}},
		users: {u: {uid: 50, groups: wheel}},
		commands: {a: {command: x, ignoreErrors: " YES "}, B: {command: [sleep, 1], env: {N: 1.50, T: true}},
			"2": {command: x, ignoreErrors: 1}, "10": {command: x, ignoreErrors: "false", env: {}}}`)
	require.NoError(t, report.Err())
	assert.Equal(t, []PackageList{
		{"rpm", []Package{{"r", []string{"/r.rpm"}}}},
		{"dnf", []Package{{"b", []string{""}}, {"a", []string{"1", "2"}}}},
		{"rubygems", []Package{{"g", []string{"3.10"}}}},
	}, config.Packages)
	assert.Equal(t, []User{{Name: "u", UID: "50", Groups: []string{"wheel"}}}, config.Users)
	var got []string
	for _, c := range config.Commands {
		got = append(got, fmt.Sprint(c.Name, " ", c.Run, c.Env, c.IgnoreErrors))
	}
	assert.Equal(t, []string{"10 x [] false", "2 x [] true", `B ["sleep" "1"] [N=1.50 T=true] false`, "a x [] true"}, got)
}

func TestUnresolvedFunctions(t *testing.T) {
	t.Parallel()
	for _, sections := range []string{
		`files: !If [c, {}, {}]`, `files: {/a: !If [c, {}, {}]}`, `files: {/a: {content: !Sub x}}`, `files: {/a: {source: !Sub x}}`,
		`files: {/a: {content: {deep: [!Ref X]}}}`, `files: {/a: {content: x, context: {a: !Ref X}}}`,
		`files: {/a: {content: x, mode: !Ref X}}`, `files: {/a: {content: x}, "Fn::Transform": {}}`, `sources: {/a: !Sub x}`,
		`commands: {a: {command: [echo, !Ref X]}}`, `commands: {a: {command: x, env: {A: !GetAtt X.Y}}}`,
		`packages: {yum: {a: !Ref X}}`, `users: {u: {uid: !Ref X}}`, `services: {systemd: {a: {enabled: !Ref X}}}`,
	} {
		metadata := metadataOf(t, "config: {"+sections+"}")
		plan, report := Preview(metadata, inFile(), nil)
		assert.Equal(t, fault.Report{}, report, sections)
		assert.Len(t, plan.Unresolved, 1, sections)
		_, report = NewPlan(metadata, inFile(), nil)
		assert.ErrorContains(t, report.Err(), "unresolved CloudFormation function", sections)
	}
}

func TestContentFromCloudFormationIsData(t *testing.T) {
	t.Parallel()
	plan, report := NewPlan(metadataOf(t, `config: {files: {/a: {content: {Ref: x}}}}`), fault.Place{Path: "Node.Metadata"}, nil)
	require.NoError(t, report.Err())
	assert.JSONEq(t, `{"Ref": "x"}`, plan.Configs()[0].Files[0].Content)
}

func TestAuthenticationMattersOnlyToDownloads(t *testing.T) {
	t.Parallel()
	entries, err := jsondoc.ParseYAML([]byte(`{role: {type: s3, roleName: !Ref R}, odd: {type: ftp, password: hunter2}}`))
	require.NoError(t, err)
	plan, report := NewPlan(metadataOf(t, `config: {}`).Set(AuthenticationKey, entries), inFile(), nil)
	assert.Equal(t, fault.Report{}, report)
	assert.Equal(t, []string{"hunter2"}, plan.Secrets)
	_, report = NewPlan(metadataOf(t, `config: {sources: {/a: "http://h/a"}}`).Set(AuthenticationKey, entries), inFile(), nil)
	assert.ErrorContains(t, report.Err(), "role.roleName: unresolved")
	assert.Contains(t, text(report.Warnings), "odd: skipped")
}

func TestVerbatimPlanFailsOnlyWherePythonWould(t *testing.T) {
	t.Parallel()
	entries, err := jsondoc.ParseYAML([]byte(`role: {type: S3, roleName: !Ref Role}`))
	require.NoError(t, err)
	plan, report := NewVerbatimPlan(metadataOf(t, `config: {sources: {/a: "http://h/a"}}`).Set(AuthenticationKey, entries), inFile(), nil)
	require.NoError(t, report.Err())
	assert.Empty(t, plan.Credentials)
	assert.Contains(t, text(report.Warnings), "role: skipped")
	_, report = NewVerbatimPlan(metadataOf(t, `config: {commands: {a: {command: !Sub x}}}`), inFile(), nil)
	assert.ErrorContains(t, report.Err(), "unresolved")
}
