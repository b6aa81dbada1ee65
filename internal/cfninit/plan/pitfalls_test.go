package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func TestPitfalls(t *testing.T) {
	t.Parallel()
	const owned = `files: {/a: {content: x, owner: app}}`
	for sections, warning := range map[string]string{
		`files: {/a: {content: "{{resolve:ssm:name}}"}}`:                          "dynamic reference",
		`files: {/a: {content: "{{resolve:secretsmanager:x}}", context: {a: b}}}`: "dynamic reference",
		`commands: {a: {command: x, env: {P: "{{resolve:ssm-secure:p:1}}"}}}`:     "dynamic reference",
		`files: {/a: {content: "{{resolve}}"}}`:                                   "",

		`files: {/a: {content: "#!/usr/bin/python3\r\npass\r\n"}}`:   "CRLF",
		`files: {/a: {content: IyEvYmluL3NoDQo=, encoding: base64}}`: "CRLF",
		`commands: {a: {command: "cd /\r\nls\r\n"}}`:                 "CRLF",
		`files: {/a.ini: {content: "a=1\r\n"}}`:                      "",

		`files: {/a: {content: "{{nmae}}", context: {name: x}}}`:                                "does not define nmae",
		`files: {/a: {content: "{{#more}}{{x}}{{/more}}{{blank}}", context: {blank: ""}}}`:      "",
		`files: {/a: {content: "{{#l}}{{note}}{{/l}}", context: {l: [{note: x}, {other: y}]}}}`: "",
		`files: {/a: {content: "{{ jinja }}"}}`:                                                 "",

		`commands: {a: {command: "if true; then echo"}}`:                  "syntax error",
		`commands: {a: {command: x, test: "echo 'open"}}`:                 "syntax error",
		`files: {/a: {content: "#!/usr/bin/env bash\ntrue\nfi\n"}}`:       "syntax error in line 3",
		`commands: {a: {command: "a=(1 2); [[ $a ]] && cat <(ls) &>/x"}}`: "",
		`commands: {a: {command: !Sub "for a in ${Hosts}; do :; done"}}`:  "",
		`commands: {a: {command: [echo, "'"]}}`:                           "",
		`files: {/a.sh: {content: "#!/bin/sh\nexit 0\n)payload("}}`:       "",
		`files: {/a: {content: "#!/usr/bin/python3\nprint('a')\n"}}`:      "",

		owned: "no earlier step creates the user app",
		owned + `, commands: {a: {command: useradd app}}`: "created too late, by config/commands/a",
		`users: {app: {groups: [crew]}}`:                  "no earlier step creates the group crew",
		owned + `, users: {app: {}}`:                      "",
		owned + `, packages: {yum: {anything: []}}`:       "",
		`files: {/a: {content: x, owner: here, group: ec2-user}, /b: {content: x, owner: "1234", group: !Ref G}}`: "",
	} {
		snapshot := metadata.Snapshot{Metadata: metadataOf(t, "config: {"+sections+"}"), Place: inFile()}
		report := Try(snapshot, nil, func(name string, _ bool) bool { return name == "here" }).Report
		assert.Empty(t, report.Errors, sections)
		if assert.Len(t, report.Warnings, min(len(warning), 1), sections) {
			assert.Contains(t, strings.Join(fault.Strings(report.Warnings), ""), warning, sections)
		}
	}
}
