package hup

import (
	"cmp"
	"context"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// stampSettings lets the loops that ParallelCluster starts notice an edit of the config file. A reload of
// the unit does not reach them, and all must agree on who follows the hooks.
func (l *loop) stampSettings() string {
	if !l.role.byCluster {
		return ""
	}
	return statefile.Stamp(cmp.Or(l.ConfigFile, config.DefaultFile))
}

func (l *loop) reload(ctx context.Context) {
	l.settingsStamp = l.stampSettings()
	l.log.Info("Reloading the configuration")
	l.config.stamp, l.reloadError = "", ""
	for _, t := range l.tasks() {
		t.rest(0)
	}
	if l.Boot != nil {
		l.Boot.Reset()
	}
	if l.Reload == nil {
		return
	}
	settings, err := l.Reload()
	if err != nil {
		l.reloadError = "the last good configuration stays in force: " + err.Error()
		if l.Broken != nil {
			l.reloadError = "the config file is broken: " + err.Error()
		}
		l.log.Error(l.reloadError)
		return
	}
	if l.Broken != nil {
		return // the loop starts afresh, as the paths may be other than it had to assume
	}
	if settings.Paths != l.Node.Settings.Paths {
		l.log.Warn("New paths take effect only after a restart")
		settings.Paths = l.Node.Settings.Paths
	}
	l.stopReports()
	l.Node.Settings = settings
	l.startReports(ctx)
}
