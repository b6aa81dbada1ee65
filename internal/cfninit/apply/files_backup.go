package apply

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readsEveryFile reports whether path lies in a folder whose reader takes NAME.bak for one more job
// or setting, as RHEL's cron does in /etc/cron.d.
func readsEveryFile(path string) bool {
	folder := filepath.Base(filepath.Dir(path))
	known := []string{
		"cron.d", "cron.hourly", "cron.daily", "cron.weekly", "cron.monthly", "logrotate.d", "dnsmasq.d", "sites-enabled",
		"interfaces.d", "dispatcher.d", "grub.d", "init.d", "prolog.d", "epilog.d",
	}
	// Where a file needs no extension, its reader cannot be choosing by one.
	return slices.Contains(known, folder) || strings.HasSuffix(folder, ".d") && filepath.Ext(path) == ""
}

// backupName is NAME.bak, or where that would be read .NAME.bak~, which globs, cron, run-parts and logrotate pass over.
func backupName(path string) string {
	if readsEveryFile(path) {
		return "." + filepath.Base(path) + ".bak~"
	}
	return filepath.Base(path) + ".bak"
}

// warnOfLiveBackup finds a backup that the Python cfn-init left, or one that cloud-init runs under any name.
func (b *build) warnOfLiveBackup(path string) {
	if !readsEveryFile(path) && !strings.Contains(path, "/cloud/scripts/") {
		return
	}
	if _, err := os.Lstat(path + ".bak"); err == nil {
		b.log.Warnf("%s.bak is an old copy, in a folder where it may be run or read like any other file; remove it", path)
	}
}
