package plan

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

type outcome struct {
	Configs  []string
	Hex      string
	Mode     uint32
	Commands []ranCommand
}

type ranCommand struct {
	Name   string
	Run    *jsondoc.Value
	Env    []string
	Ignore bool
}

func outcomeOf(plan Plan) outcome {
	got := outcome{Configs: []string{}}
	for _, config := range plan.Configs() {
		got.Configs = append(got.Configs, config.Name)
		for _, file := range config.Files {
			got.Hex, got.Mode = hex.EncodeToString([]byte(file.Content)), *cmp.Or(file.Mode, new(uint32(0o644)))
		}
		for _, c := range config.Commands {
			run := jsondoc.NewString(c.Run.Script)
			if c.Run.Args != nil {
				run = jsondoc.NewList()
				for _, arg := range c.Run.Args {
					run.Items = append(run.Items, jsondoc.NewString(arg))
				}
			}
			got.Commands = append(got.Commands, ranCommand{c.Name, run, append([]string{}, c.Env...), c.IgnoreErrors})
		}
	}
	return got
}

// Each line is a generated document, with what aws-cfn-bootstrap 2.0-25 made of it on Python 3.9.
func TestAgreesWithPython(t *testing.T) {
	t.Parallel()
	lines, err := os.ReadFile("testdata/python.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(lines) {
		var recorded struct {
			Init  *jsondoc.Value
			Sets  []string
			Want  outcome
			Error string
		}
		require.NoError(t, json.Unmarshal(line, &recorded))
		// Python misreads what YAML makes of an unquoted 0400 and 0444.
		if bytes.Contains(line, []byte(`"mode": "256"`)) || bytes.Contains(line, []byte(`"mode": "292"`)) {
			continue
		}
		plan, report := NewPlan(jsondoc.NewMap().Set(InitKey, recorded.Init), inFile(), recorded.Sets)
		got, _ := json.Marshal(outcomeOf(plan))
		want, _ := json.Marshal(recorded.Want)
		if err := report.Err(); (err != nil) != (recorded.Error != "") || err == nil && !bytes.Equal(got, want) {
			t.Errorf("got %s, %v for %s", got, err, line)
		}
	}
}

func TestBase64SurvivesLineBreaks(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	for range 1000 {
		data := make([]byte, random.IntN(20))
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		var sloppy string
		for _, digit := range base64.StdEncoding.EncodeToString(data) {
			sloppy += []string{"", "", "", "\r\n", " "}[random.IntN(5)] + string(digit)
		}
		got, err := decodeBase64(sloppy)
		require.NoError(t, err, sloppy)
		require.Equal(t, string(data), got)
	}
}

const everySection = `{"AWS::CloudFormation::Authentication": {"s3": {"type": "S3", "roleName": "r", "buckets": ["b"]}},
"AWS::CloudFormation::Init": {"configSets": {"default": ["one", {"ConfigSet": "more"}], "more": [["one"]]}, "one": {
  "packages": {"yum": {"a": ["1"]}}, "groups": {"g": {"gid": "1"}}, "users": {"u": {"uid": "1", "groups": ["g"], "homeDir": "/h"}},
  "sources": {"/s": "https://h/s"},
  "files": {"/a": {"content": "{{a}}", "context": {"a": "1"}, "mode": "000644", "owner": "u"}, "/b": {"content": "aGk=", "encoding": "base64"},
    "/c": {"source": "https://h/c", "authentication": "s3"}, "/l": {"content": "/a", "mode": "120777"}},
  "commands": {"c": {"command": ["a"], "test": "b", "env": {"A": "1"}, "cwd": "~", "ignoreErrors": "true"}},
  "services": {"systemd": {"s": {"enabled": "true", "files": ["/a"], "packages": {"yum": ["a"]}}}}}}}`

// checkInvariants holds for any document at all.
func checkInvariants(t *testing.T, metadata *jsondoc.Value) {
	before := metadata.OneLine()
	plan, report := NewPlan(metadata, inFile(), nil)
	_, again := NewPlan(metadata, inFile(), nil)
	require.True(t, reflect.DeepEqual(report, again), before)
	require.Equal(t, before, metadata.OneLine(), "the document is shared, and must not change")
	for _, finding := range append(report.Errors, report.Warnings...) {
		require.Equal(t, "doc", finding.File, before)
	}
	published := noTemplate().Resolve(metadata)
	if all := checkFile(published); all.Err() == nil && len(plan.Sets) > 0 {
		_, onNode := NewPlan(published, inFile(), nil)
		require.NoError(t, onNode.Err(), before)
	}
	if report.Err() != nil {
		return
	}
	require.Empty(t, plan.Unresolved, before)
	for _, config := range plan.Configs() {
		for _, file := range config.Files {
			require.True(t, file.Path[0] == '/' && !file.Unknown, before)
		}
		for _, list := range config.Packages {
			for _, p := range list.Packages {
				require.NotEmpty(t, p.Versions, before)
			}
		}
	}
}

func TestAnyValueInAnyPlace(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 8))
	odd, err := jsondoc.ParseJSON([]byte(`[null, true, false, 0, 1.5, "", "x", "\u0000", [], [[]], [null], [{}], {}, {"": ""}, {"Ref": "x"}, {"Fn::If": []}]`))
	require.NoError(t, err)
	for range 2000 {
		metadata, err := jsondoc.ParseJSON([]byte(everySection))
		require.NoError(t, err)
		values := []*jsondoc.Value{metadata}
		for i := 0; i < len(values); i++ {
			values = append(values, values[i].Items...)
			for _, field := range values[i].Fields {
				values = append(values, field.Value)
			}
		}
		for range 1 + random.IntN(2) {
			*values[random.IntN(len(values))] = *odd.Items[random.IntN(len(odd.Items))]
		}
		checkInvariants(t, metadata)
	}
}

func FuzzNewPlan(f *testing.F) {
	f.Add([]byte(everySection))
	f.Add([]byte(InitKey + ":\n  config:\n    files:\n      /a: {content: !Sub x, mode: 0644}\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if metadata, err := jsondoc.Parse(text); err == nil {
			checkInvariants(t, metadata)
			NewPlan(metadata, fault.Place{}, nil)
		}
	})
}
