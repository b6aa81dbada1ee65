package apply

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func (b *build) commands(ctx context.Context) error {
	for _, command := range b.config.Commands {
		if err := b.step(ctx, plan.Commands, command.Name, func() (bool, error) { return b.command(ctx, command) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) command(ctx context.Context, c plan.Command) (ran bool, err error) {
	written := Journalled(b.config, c)
	if c.Defaults != nil {
		if c, err = b.withDefaults(ctx, c); err != nil {
			return false, err
		}
	}
	if c.Dir, err = b.expandHome(ctx, c.Dir); err != nil {
		return false, err
	}
	if c.Test != nil {
		err := b.runLogged(ctx, "Test for Command "+c.Name, b.prepare(*c.Test, c.Dir, c.Env, ""))
		if status, exited := proc.Exited(err); exited {
			b.log.Infof("Test failed with code %d", status)
			return false, nil
		} else if err != nil {
			return false, fmt.Errorf("test for Command %s: %w", c.Name, err)
		}
	}
	if err := b.Journal.BeginCommand(ctx, written, c.Undo != nil); err != nil {
		return false, err
	}
	if err = b.runLogged(ctx, "Command "+c.Name, b.prepare(c.Run, c.Dir, c.Env, c.RunAs)); err == nil {
		b.log.Infof("Command %s succeeded", c.Name)
		return true, nil
	}
	b.log.Errorf("Command %s (%s) failed", c.Name, c.Run)
	if _, exited := proc.Exited(err); exited && c.IgnoreErrors {
		b.log.Infof("Command %s output: %v", c.Name, err)
		b.log.Info("ignoreErrors set to true, continuing build")
		return true, nil
	}
	return false, fmt.Errorf("Command %s failed: %w", c.Name, err) //nolint:staticcheck // people search logs for these words
}

func (b *build) withDefaults(ctx context.Context, c plan.Command) (plan.Command, error) {
	var output capture
	script := b.prepare(*c.Defaults, "", nil, "")
	script.Stdout = &output
	err := b.Runner.Run(ctx, script)
	if err == nil && output.overflow {
		err = errors.New("its output is too long")
	}
	failed := fmt.Errorf("defaults script for command %s failed", c.Name)
	if err != nil {
		return c, fmt.Errorf("%w: %w", failed, err)
	}
	merged, err := c.WithDefaults(output.text)
	if err != nil {
		// The error may quote the script's output. It is no bad input: the document was sound, and a step of it failed.
		return c, fault.WithPrivate(failed, fault.Private{Text: ": " + err.Error()})
	}
	return merged, nil
}

func (b *build) prepare(invocation plan.Invocation, dir string, env []string, user string) proc.Command {
	command := proc.Command{Args: proc.Shell(invocation.Script), Dir: dir, Env: env, User: user, Stdin: b.Stdin}
	if invocation.Args != nil {
		command.Args = slices.Clone(invocation.Args)
		if program := command.Args[0]; env != nil && user == "" && !strings.Contains(program, "/") {
			command.Args[0] = onOwnPath(program, dir, env)
		}
	}
	return command
}

// onOwnPath seeks a program on the PATH of the command's environment rather than on ours.
// For a missing one it returns the first place tried, where starting it fails with status 127.
func onOwnPath(program, dir string, env []string) string {
	folders := "/bin:/usr/bin"
	for _, entry := range env {
		if value, found := strings.CutPrefix(entry, "PATH="); found {
			folders = value
		}
	}
	var candidates []string
	for folder := range strings.SplitSeq(folders, ":") {
		if !filepath.IsAbs(folder) {
			folder, _ = filepath.Abs(filepath.Join(dir, folder))
		}
		candidates = append(candidates, filepath.Join(folder, program))
	}
	return candidates[max(0, slices.IndexFunc(candidates, isExecutable))]
}

// expandHome leaves ~name as it is if there is no such user, as a shell does.
func (b *build) expandHome(ctx context.Context, dir string) (string, error) {
	first, _, _ := strings.Cut(dir, "/")
	name, tilde := strings.CutPrefix(first, "~")
	if !tilde {
		return dir, nil
	}
	if home := os.Getenv("HOME"); name == "" && home != "" {
		return home + dir[len(first):], nil
	}
	b.accounts.forget() // the command before may have made the user
	lookUp := b.accounts.user
	if name == "" {
		name, lookUp = strconv.Itoa(os.Getuid()), b.accounts.userByID
	}
	user, err := lookUp(ctx, name)
	if user == nil {
		return dir, err
	}
	return user.home + dir[len(first):], nil
}
