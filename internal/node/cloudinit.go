package node

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// CloudInitRunning reports whether cloud-init has begun in this boot and has not finished.
func (n *Node) CloudInitRunning() bool {
	return statefile.Exists(n.cloudInitFile("")) && !n.cloudInitEnded()
}

// CloudInitDue is CloudInitRunning, or an installed cloud-init that has not even begun.
func (n *Node) CloudInitDue() bool {
	return (statefile.Exists(n.cloudInitFile("")) || statefile.Exists(filepath.Join(n.Settings.Paths.State, "cloud"))) && !n.cloudInitEnded()
}

// InCloudInit reports whether this process is a part of user data.
func InCloudInit() bool { return proc.DescendsFrom("cloud-init") }

// CloudInitStamp changes when cloud-init ends.
func (n *Node) CloudInitStamp() string { return statefile.Stamp(n.cloudInitFile("result.json")) }

// noticeUserData takes in what cloud-init has recorded as failed, once for each result.
func (n *Node) noticeUserData(s *state.State) {
	info, err := os.Stat(n.cloudInitFile("result.json"))
	if err != nil || info.ModTime().Equal(s.UserDataSeen) {
		return
	}
	var result struct{ V1 struct{ Errors []string } }
	text, _ := statefile.ReadFile(n.cloudInitFile("result.json"))
	_ = json.Unmarshal(text, &result)
	if len(result.V1.Errors) == 0 {
		return
	}
	s.UserDataSeen = info.ModTime()
	s.Settle(state.Attempt{
		Target: state.Target{Kind: state.UserData}, Started: info.ModTime(),
		Error: n.Masker.Mask("cloud-init failed: " + strings.Join(result.V1.Errors, "; ") + "; see /var/log/cloud-init-output.log"),
	})
}

func (n *Node) cloudInitFile(name string) string {
	return filepath.Join(n.Settings.Paths.Run, "cloud-init", name)
}

func (n *Node) cloudInitEnded() bool {
	if statefile.Exists(n.cloudInitFile("result.json")) || statefile.Exists(n.cloudInitFile("disabled")) {
		return true
	}
	// This marker stays on disk, so it may be from the last boot or the image.
	marker, err := os.Stat(filepath.Join(n.Settings.Paths.State, "cloud", "instance", "boot-finished"))
	var system unix.Sysinfo_t
	return err == nil && unix.Sysinfo(&system) == nil && time.Since(marker.ModTime()) < time.Duration(system.Uptime)*time.Second
}
