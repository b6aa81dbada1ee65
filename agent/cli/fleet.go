package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func (a *app) fleetCommand() *cobra.Command {
	return group("fleet", "Update many nodes through shared storage, and show them",
		a.fleetPublishCommand(), a.fleetPromoteCommand(), a.fleetAbortCommand(),
		a.fleetHistoryCommand(), a.fleetDiffCommand(), a.fleetRollbackCommand(),
		a.fleetStatusCommand(), a.fleetWaitCommand(), a.fleetLogsCommand())
}

// fleetNode is this machine for a fleet command, which keeps no log file.
func (a *app) fleetNode(region string) (*node.Node, error) {
	settings, err := a.settings()
	if err != nil {
		return nil, err
	}
	settings.Region = cmp.Or(region, settings.Region)
	n := node.New(settings, node.Logging{Console: a.stderr, Verbose: a.verbose, NoFiles: true})
	a.masker = n.Masker
	return n, nil
}

// surveyFlags are those that fleet status and fleet wait share.
type surveyFlags struct{ reports, metadata, region string }

func (f *surveyFlags) define(command *cobra.Command) {
	flags := command.Flags()
	reportsFlag(command, &f.reports)
	flags.StringVar(&f.metadata, "metadata", "", "the published `FILE` or s3:// URL (default: the config file's metadata)")
	flags.StringVar(&f.region, "region", "", "the bucket's `REGION` (default: the node's)")
}

func reportsFlag(command *cobra.Command, reports *string) {
	command.Flags().StringVar(reports, "reports", "", "a `FOLDER` or s3:// prefix (default: the config file's fleet.reports)")
}

func (a *app) survey(f surveyFlags) (*fleet.Survey, error) {
	n, err := a.fleetNode(f.region)
	if err != nil {
		return nil, err
	}
	return newSurvey(n, f.reports, cmp.Or(config.Locate(f.metadata), n.Settings.Metadata))
}

func newSurvey(n *node.Node, reports, published string) (*fleet.Survey, error) {
	settings := n.Settings
	if settings.Fleet.Reports = cmp.Or(config.Locate(reports), settings.Fleet.Reports); reports == config.Auto {
		settings.Fleet.Reports = config.Auto
	}
	if !settings.WritesReports() {
		return nil, fault.Inputf("say where the nodes report: give --reports, or set fleet.reports in the config file,\nwhich is %s unless --config or $%s names another",
			cmp.Or(settings.File, config.DefaultFile), config.Variable)
	}
	survey := &fleet.Survey{Location: settings.Fleet.Reports, Published: published, Access: n.Access()}
	if err := status.CheckApart(settings, survey.Published); err != nil {
		return nil, err
	}
	for _, location := range status.Folders(settings) {
		folder, err := sharedstore.OpenFolder(location, n.Access().Access)
		if err != nil {
			return nil, err
		}
		survey.Reports = append(survey.Reports, folder)
	}
	return survey, nil
}
