package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// publishTime is the default limit for replacing the shared copy.
const publishTime = 5 * time.Minute

// destinationFlags name the shared document, for the commands that write it or read its history.
type destinationFlags struct {
	to, region string
	given      func(flag string) bool
}

func (f *destinationFlags) define(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.to, "to", "", "the nodes' `FILE` or s3:// URL (default: the config file's metadata)")
	flags.StringVar(&f.region, "region", "", "the `REGION` (default: the node's)")
	if f.given = flags.Changed; command.Name() == "publish" {
		return // there --metadata could be taken for the source
	}
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "metadata" { // as fleet status calls it
			name = "to"
		}
		return pflag.NormalizedName(name)
	})
}

func (f destinationFlags) locate(n *node.Node) string {
	return cmp.Or(config.Locate(f.to), n.Settings.Metadata)
}

func (a *app) destination(f destinationFlags) (*node.Node, *fleet.Destination, error) {
	if f.given("to") && f.to == "" || strings.HasSuffix(f.to, "/") {
		return nil, nil, fault.Inputf("--to takes the document's own name, such as %smetadata.json", f.to)
	}
	n, err := a.fleetNode(f.region)
	if err != nil {
		return nil, nil, err
	}
	if f.locate(n) == "" {
		return nil, nil, fault.Inputf("say which document the nodes read: give --to, or set metadata in the config file")
	}
	if err := status.CheckApart(n.Settings, f.locate(n)); err != nil {
		return nil, nil, err
	}
	to, err := fleet.NewDestination(f.locate(n), sharedstore.Opener(n.Access().Access))
	return n, to, err
}

// change runs a command that replaces the shared copy once.
func (a *app) change(ctx context.Context, f destinationFlags, do func(context.Context, *node.Node, *fleet.Destination) (fleet.Publication, error)) error {
	n, to, err := a.destination(f)
	if err != nil {
		return err
	}
	ctx, cancel := fault.WithTimeout(ctx, publishTime)
	defer cancel()
	result, err := do(ctx, n, to)
	if err != nil {
		return fault.Interrupted(ctx, err)
	}
	return a.printPublication(result, 0)
}

func publisherFlags(command *cobra.Command, message *string, replace *bool) {
	command.Flags().StringVarP(message, "message", "m", "", "the `TEXT` to show in fleet history")
	command.Flags().BoolVar(replace, "replace", false, "allow dropping a resource or Init key of the shared copy")
}

// userName looks through sudo, or every entry would say root.
func userName() string {
	if name := os.Getenv("SUDO_USER"); name != "" {
		return name
	}
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return strconv.Itoa(os.Getuid())
}

// warnAll masks warnings in place, prints them, and returns their number.
func (a *app) warnAll(warnings []string) int {
	for i, warning := range warnings {
		warnings[i] = a.masker.Mask(warning)
		a.warn(warning)
	}
	return len(warnings)
}

// printPublication leaves out so many warnings, which have been shown already.
func (a *app) printPublication(result fleet.Publication, warned int) error {
	a.warnAll(result.Warnings[warned:])
	if len(result.TakenBack) > 0 {
		fmt.Fprintln(a.stderr, "Only the withdrawn version has these. Nodes with updates.configsets take them back:")
		writeNames(a.stderr, result.TakenBack)
	}
	if len(result.LeftBehind) > 0 {
		a.warn("only the withdrawn version has these, and they stay on the nodes:")
		writeNames(a.stderr, result.LeftBehind)
	}
	if result.Changed && result.AtOnce != "" {
		fmt.Fprintf(a.stderr, "It goes to every node at once%s.\n", because(result.AtOnce))
	}
	return a.print(result, func(w io.Writer) {
		switch {
		case result.Rollout != nil:
			printRollout(w, result.Rollout)
		case result.Changed:
			fmt.Fprintf(w, "Published version %s to %s.\n", result.Version, result.To)
		default:
			printUnpublished(w, result)
		}
	})
}

func printUnpublished(w io.Writer, result fleet.Publication) {
	if result.Skipped {
		fmt.Fprintf(w, "Skipped: version %s was withdrawn. Mend its source, or publish it by hand.\n", result.Version)
	} else {
		fmt.Fprintf(w, "Unchanged: %s already holds version %s.\n", result.To, result.Version)
	}
}
