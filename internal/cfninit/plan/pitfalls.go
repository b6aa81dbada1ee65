package plan

import (
	"errors"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// This file warns of what cfn-init accepts, but which cannot do what its author meant.

func warnOfUndefinedNames(content item, names []string) {
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, dynamicReference) })
	if len(names) > 0 {
		content.warnf("the context does not define %s, so Mustache writes nothing there", joinSome(names, ", "))
	}
}

// checkScriptFile looks at a file that is a script by its first line or its name.
func checkScriptFile(content item, name, text string) {
	first, _, _ := strings.Cut(text, "\n")
	interpreter, isScript := strings.CutPrefix(first, "#!")
	isShell := func(word string) bool { return slices.Contains([]string{"sh", "bash", "dash"}, path.Base(word)) }
	switch {
	case strings.HasSuffix(first, "\r") && (isScript || path.Ext(name) == ".sh"):
		content.warnf("the script has Windows (CRLF) line ends, so it cannot run; save it with LF")
	case isScript && slices.ContainsFunc(strings.Fields(interpreter), isShell), !isScript && path.Ext(name) == ".sh":
		checkSyntax(content, text)
	}
}

func checkCommandScript(i item, script string) {
	if first, _, more := strings.Cut(script, "\n"); more && strings.HasSuffix(first, "\r") {
		i.warnf("the script has Windows (CRLF) line ends, which the shell takes as part of each line; save it with LF")
	} else {
		checkSyntax(i, script)
	}
}

// checkSyntax reads any script as Bash, which /bin/sh is on most cluster images.
func checkSyntax(i item, script string) {
	// The parser recurses, and so has to be spared what no person would write.
	const longestScript = 256 << 10
	if !i.d.thorough || len(script) > longestScript {
		return
	}
	known := template.FillPlaceholders(script, "x")
	for statement, err := range syntax.NewParser().StmtsSeq(strings.NewReader(known)) {
		if failure, ok := errors.AsType[syntax.ParseError](err); ok {
			i.warnf("shell syntax error in line %d of the script: %s", failure.Pos.Line(), failure.Text)
		}
		if err != nil || exits(statement) {
			return // what follows an exit may be an archive
		}
	}
}

func exits(statement *syntax.Stmt) bool {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	return ok && len(call.Args) > 0 && (call.Args[0].Lit() == "exit" || call.Args[0].Lit() == "exec" && len(call.Args) > 1)
}
