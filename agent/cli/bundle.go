package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hpc-agent/hpc-agent/agent/internal/bundle"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) bundleCommand() *cobra.Command {
	var output string
	options := bundle.Options{Timeout: time.Minute}
	command := &cobra.Command{
		Use: "bundle", Short: "Write an archive for support", Args: cobra.NoArgs,
		Long: "Write one private .tar.gz with status, history, doctor's findings, versions,\n" +
			"the configuration, the hooks and the tails of the logs. Run it as root.\n" +
			"Metadata and known secrets are masked, and commands' text and output left out.",
		Example: "  hpc-agent bundle\n  ssh node7 sudo hpc-agent bundle --output - >node7.tar.gz",
		RunE:    func(command *cobra.Command, _ []string) error { return a.bundle(command.Context(), output, options) },
	}
	command.Flags().StringVarP(&output, "output", "o", "", "the `FILE` or folder to write to, or - for stdout")
	command.Flags().BoolVar(&options.WithOutput, "with-output", false, "add commands' output and hooks' actions, which may hold secrets")
	durationFlag(command, &options.Timeout, "timeout", "leave out a part that takes longer")
	return command
}

func (a *app) bundle(ctx context.Context, output string, options bundle.Options) error {
	options.ConfigFile = a.configFile
	host, _ := os.Hostname()
	name := "hpc-agent-" + host + time.Now().UTC().Format("-20060102-150405")
	output, err := a.bundleOutput(cmp.Or(output, "."), name+".tar.gz")
	if err != nil {
		return err
	}
	slow := time.AfterFunc(3*time.Second, func() {
		fmt.Fprintf(a.stderr, "Still gathering; a part that takes over %s is left out\n", options.Timeout)
	})
	gathered, err := bundle.Gather(ctx, options)
	if slow.Stop(); err != nil {
		return err
	}
	archive, err := gathered.Archive(name)
	if err != nil {
		return err
	}
	for _, file := range gathered.Files {
		if file.Problem != "" {
			a.warn("the archive lacks " + file.Name + ":\n  " + indent(file.Problem, 2))
		}
	}
	if output == "-" {
		fmt.Fprintln(a.stderr, gathered.Notice)
		_, err := textfile.Raw(a.stdout).Write(archive)
		return err
	}
	if err := statefile.WriteFile(output, archive, 0o600); err != nil {
		return err
	}
	result := struct {
		Output string        `json:"output"`
		Notice string        `json:"notice"`
		Files  []bundle.File `json:"files"`
	}{output, gathered.Notice, gathered.Files}
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "Wrote %s\n%s\n", output, gathered.Notice) })
}

// bundleOutput finds fault with --output before anything is gathered.
func (a *app) bundleOutput(output, name string) (string, error) {
	if output == "-" {
		if a.json || term.IsTerminal(int(os.Stdout.Fd())) {
			return "", fault.Inputf("--output - needs a pipe or a file as stdout, and no --json")
		}
		return output, nil
	}
	if info, err := os.Stat(output); err == nil && info.IsDir() {
		output = filepath.Join(output, name)
	}
	// Replacing a link or a device, such as /dev/stdout, would break it for everyone.
	if info, err := os.Lstat(output); err == nil && !info.Mode().IsRegular() {
		return "", fault.Inputf("--output: %s is not a regular file; give - for stdout", output)
	}
	if err := unix.Access(filepath.Dir(output)+"/.", unix.W_OK); err != nil {
		return "", fault.Inputf("cannot write to %s: %w; give another --output", filepath.Dir(output), err)
	}
	return output, nil
}
