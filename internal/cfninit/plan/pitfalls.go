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

// longestScript spares the parser, which recurses, what no person would write.
const longestScript = 256 << 10

// checkSyntax reads any script as Bash, which /bin/sh is on most cluster images.
func checkSyntax(i item, script string) {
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

// warnOfReboot finds a command that would end the run that it is a part of.
func warnOfReboot(i item, run Invocation) {
	if !i.d.thorough || len(run.Script) > longestScript {
		return
	}
	found := endsTheBoot(run.Args)
	if script, err := syntax.NewParser().Parse(strings.NewReader(template.FillPlaceholders(run.Script, "x")), ""); err == nil {
		syntax.Walk(script, func(node syntax.Node) bool {
			if call, isCall := node.(*syntax.CallExpr); isCall {
				args := make([]string, len(call.Args))
				for n, word := range call.Args {
					args[n] = word.Lit()
				}
				found = found || endsTheBoot(args)
			}
			return !found
		})
	}
	if found {
		i.warnf("a reboot or shutdown in a command cuts the run short and waits for no job; give the config reboot: {unless: COMMAND} instead")
	}
}

func endsTheBoot(args []string) bool {
	isPrefix := func(word string) bool {
		return slices.Contains([]string{"sudo", "nohup", "exec", "setsid", "env"}, path.Base(word)) || strings.HasPrefix(word, "-")
	}
	for len(args) > 0 && isPrefix(args[0]) {
		args = args[1:]
	}
	if len(args) == 0 {
		return false
	}
	switch path.Base(args[0]) {
	case "reboot":
		return true
	case "shutdown":
		return !slices.Contains(args, "-c") && !slices.Contains(args, "--show")
	case "systemctl":
		return slices.Contains(args, "reboot") || slices.Contains(args, "kexec")
	case "init", "telinit":
		return slices.Contains(args, "6")
	}
	return false
}
