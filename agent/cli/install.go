package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/bootstrap"
)

func (a *app) installCommand() *cobra.Command {
	var options bootstrap.Options
	command := &cobra.Command{
		Use: "install", Short: "Install the cfn-* tools, and have hpc-agent follow updates", Args: cobra.NoArgs,
		Long: "Do what ParallelCluster's cfn_bootstrap recipe does: install the four cfn-*\n" +
			"tools (the helpers), the profile, and the script that supervisord runs, which\n" +
			"now starts hpc-agent's loop. ParallelCluster's update timer starts that loop\n" +
			"too, unless the config file sets install.timer to keep.\n\n" +
			"Files that it replaces are kept for uninstall. A second run changes nothing.",
		Example: "  hpc-agent install --helpers native\n  hpc-agent install --helpers native --link-dir /opt/aws/bin\n" +
			"  hpc-agent install --region cn-north-1 --dry-run",
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Binary, err = os.Executable(); err != nil {
				return err
			}
			result, err := bootstrap.Install(command.Context(), a.recipeOptions(options))
			if err != nil {
				return err
			}
			return a.print(result, func(w io.Writer) { printInstall(w, result, options.DryRun) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Region, "region", "", "`REGION` whose bucket has the archive (default: the node's)")
	flags.StringVar(&options.Helpers, "helpers", "", "`KIND` of helpers: python (AWS's tools) or native (links to this binary); "+
		"by default those installed, else python")
	flags.StringVar(&options.Source, "source", "", "the archive of the Python tools: an https or s3 `URL`, or a file")
	flags.StringVar(&options.SHA256, "sha256", "", "refuse an archive that does not have this SHA-256, in `HEX`; without it, only TLS or a file will do")
	flags.StringVar(&options.Python, "python", "", "`PATH` of the interpreter for the virtualenv (default: pyenv's, built if missing)")
	flags.StringVar(&options.LinkDir, "link-dir", "", "also link the four tools into this `FOLDER`, such as /opt/aws/bin")
	flags.BoolVar(&options.DryRun, "dry-run", false, "show the steps and change nothing")
	_ = command.MarkFlagDirname("link-dir")
	_ = command.RegisterFlagCompletionFunc("helpers", cobra.FixedCompletions([]string{"python", "native"}, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func (a *app) recipeOptions(options bootstrap.Options) bootstrap.Options {
	options.ConfigFile, options.Log, options.Verbose = a.configFile, a.stderr, a.verbose
	return options
}

func printInstall(w io.Writer, result bootstrap.Result, dryRun bool) {
	for _, row := range [][2]string{
		{"helpers", result.Helpers}, {"source", result.Source}, {"sha256", result.SHA256},
		{"verification", result.Verification}, {"virtualenv", result.Virtualenv},
	} {
		if row[1] != "" {
			fmt.Fprintf(w, "%-13s %s\n", row[0]+":", row[1])
		}
	}
	printOutcome(w, result, dryRun, "Installed.")
}

func printOutcome(w io.Writer, result bootstrap.Result, dryRun bool, done string) {
	switch {
	case !result.Changed:
		fmt.Fprintln(w, "Nothing to change.")
	case dryRun:
		fmt.Fprintln(w, "Dry run. The steps would be:")
		for i, step := range result.Steps {
			fmt.Fprintf(w, "%3d. %s\n", i+1, step)
		}
	default:
		fmt.Fprintln(w, done)
	}
	for _, note := range result.Notes {
		fmt.Fprintln(w, note) // folding would split a command that is there to be copied
	}
}
