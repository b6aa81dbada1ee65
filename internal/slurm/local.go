package slurm

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Local is what a machine shows of Slurm by itself.
type Local struct {
	// Name is the one that ParallelCluster gave the node, else the one that slurmd was started with, else "".
	Name string
	// Running says that slurmd is, and Bin is the folder beside it that has scontrol, if one does.
	Running bool
	Bin     string
}

// ComputeNode reports whether jobs can run here. Slurm's commands prove nothing: head and login nodes have them too.
func (l Local) ComputeNode() bool { return l.Name != "" || l.Running }

// Look starts no process and asks nobody.
func Look(paths config.Paths) (local Local) {
	var names []string
	for _, slurmd := range proc.Neighbours("slurmd") {
		local.Running, names = true, append(names, namesIn(slurmd.Args)...)
		sbin := filepath.Dir(slurmd.Program)
		local.Bin = firstWithScontrol(filepath.Join(sbin, "../bin"), sbin)
	}
	if names = slices.Compact(names); len(names) == 1 {
		local.Name = names[0]
	}
	text, _ := textfile.Read(filepath.Join(paths.Etc, "slurm_plugin/slurm_nodename"))
	if name := strings.TrimSpace(string(text)); name != "" {
		local.Name = name
	}
	return local
}

func namesIn(args []string) (names []string) {
	for i, arg := range args {
		if name, given := strings.CutPrefix(arg, "-N"); given && name != "" {
			names = append(names, name)
		} else if given && i+1 < len(args) {
			names = append(names, args[i+1])
		}
	}
	return names
}

// Installed reports whether the machine has Slurm's commands in a usual place.
func Installed(paths config.Paths) bool { return findBin(paths, "") != "" }

func findBin(paths config.Paths, besideSlurmd string) string {
	return firstWithScontrol(append(filepath.SplitList(os.Getenv("PATH")), clusterBin(paths), besideSlurmd)...)
}

// clusterBin is where ParallelCluster keeps Slurm's commands. It is on no service's PATH.
func clusterBin(paths config.Paths) string {
	return filepath.Join(filepath.Dir(paths.Cluster("")), "slurm/bin")
}

func firstWithScontrol(folders ...string) string {
	for _, folder := range folders {
		if _, err := exec.LookPath(folder + "/scontrol"); err == nil && filepath.IsAbs(folder) {
			return folder
		}
	}
	return ""
}
