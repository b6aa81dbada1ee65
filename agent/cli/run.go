package cli

import (
	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/start"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

func (a *app) runCommand() *cobra.Command {
	var flags start.Flags
	var service, timer, beforeSlurmd bool
	command := &cobra.Command{
		Use: "run", Short: "Bootstrap this node once, then follow updates", Args: cobra.NoArgs,
		Long: "Do the stages of `once`, with init and signal only once for each instance.\n" +
			"Then, until stopped, run the hooks in /etc/cfn and apply updates.configsets\n" +
			"at first boot and whenever the metadata changes. SIGHUP reloads the\n" +
			"configuration and polls at once.",
		RunE: func(command *cobra.Command, _ []string) error {
			flags.ConfigFile = a.configFile
			logging := node.Logging{Console: a.stderr, Verbose: a.verbose}
			if beforeSlurmd {
				return start.BeforeSlurmd(command.Context(), flags, logging)
			}
			loop := hup.Loop{Role: state.Runner, OwnProcess: true}
			if service {
				loop.Role = state.Service
			} else if timer {
				loop.Role = state.Timer
			}
			return start.Run(command.Context(), flags, logging, loop)
		},
	}
	bootFlags(command, &flags)
	durationFlag(command, &flags.Interval, "interval", "time between polls (default: cfn-hup.conf's, else 60s)")
	durationFlag(command, &flags.RunnerTimeout, "default-timeout", "the timeout if nothing else sets one; the runner passes it")
	command.Flags().BoolVar(&service, "service", false, "act as the systemd unit, which stands by where ParallelCluster's runner follows the hooks")
	command.Flags().BoolVar(&timer, "timer", false, "also do the job of ParallelCluster's update timer, whose drop-in passes this")
	command.Flags().BoolVar(&beforeSlurmd, "before-slurmd", false, "only apply a new ParallelCluster node's document; the unit that slurmd waits for passes this")
	command.MarkFlagsMutuallyExclusive("service", "timer", "before-slurmd")
	return command
}
