package apply

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// runLogged streams a command's output into cfn-init-cmd.log, under a title.
func (b *build) runLogged(ctx context.Context, title string, command proc.Command) error {
	b.heading("=", title)
	log, printed := b.Logs.Cmd, false
	lines := &logs.Lines{Emit: func(line string) {
		if !printed {
			printed = true
			log.Info(banner("Command Output"))
		}
		log.Info("\t" + strings.TrimSuffix(line, "\r"))
	}}
	command.Output = lines
	err := b.Runner.Run(ctx, command)
	if lines.Flush(); printed {
		log.Info(strings.Repeat("-", ruleWidth))
	}
	if status, exited := proc.Exited(err); exited {
		log.Errorf("Exited with error code %d", status)
	} else if err != nil {
		log.Errorf("Did not finish: %v", err)
	} else {
		log.Info("Completed successfully.")
	}
	return err
}

// runTool runs one of the system's programs. Its error names the command line.
func (b *build) runTool(ctx context.Context, command proc.Command) error {
	title := strings.Join(command.Args, " ")
	if err := b.runLogged(ctx, title, command); err != nil {
		return fmt.Errorf("%s: %w", title, err)
	}
	return nil
}

func tool(args ...string) proc.Command { return proc.Command{Args: args} }

// answer reads the outcome of a query: any exit status is an answer, and only an interruption an error.
func answer(err error) (yes bool, _ error) {
	if _, exited := proc.Exited(err); exited {
		return false, nil
	}
	return err == nil, err
}

// program returns the first of the names that is installed, or "". A bare name is sought on PATH.
func (b *build) program(names ...string) string {
	for _, name := range names {
		if b.locate(name) != "" {
			return name
		}
	}
	return ""
}

func (b *build) locate(name string) string {
	if filepath.IsAbs(name) {
		return findIn(b.systemRoot, filepath.Dir(name), filepath.Base(name))
	}
	return findIn(b.systemRoot, os.Getenv("PATH"), name)
}

// findIn returns the path of the first executable of that name in a list of folders under root.
func findIn(root, folders, name string) string {
	for _, dir := range filepath.SplitList(folders) {
		if path := filepath.Join(root, dir, name); isExecutable(path) {
			return path
		}
	}
	return ""
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// capture keeps what a program prints, up to a limit.
type capture struct {
	text     []byte
	overflow bool
}

const mostCaptured = 16 << 20

func (c *capture) Write(p []byte) (int, error) {
	if c.overflow = c.overflow || len(c.text)+len(p) > mostCaptured; !c.overflow {
		c.text = append(c.text, p...)
	}
	return len(p), nil
}

func (c *capture) lines() []string {
	return strings.FieldsFunc(string(c.text), func(r rune) bool { return r == '\n' })
}
