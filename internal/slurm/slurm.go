// Package slurm tells whether a job has this node, and keeps new jobs off it with a reservation.
// It never drains: ParallelCluster terminates a drained node.
package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// patience bounds one command. Slurm's own time-out for a message is a minute on ParallelCluster.
const patience = 20 * time.Second

// ErrUnreachable is one wording for the many in which Slurm's commands say so.
var ErrUnreachable = errors.New("the controller does not answer")

// Node is this machine in its cluster.
type Node struct {
	// Name is the node's in Slurm, which need not be its host name.
	Name   string
	bin    string
	runner proc.Runner
}

// Find locates Slurm's commands and the node's name. What is known of them already outranks what the machine shows now.
func Find(ctx context.Context, paths config.Paths, runner proc.Runner, known Local) (Node, error) {
	n := Node{Name: known.Name, bin: findBin(paths, known.Bin), runner: runner}
	if n.Name == "" || n.bin == "" {
		local := Look(paths)
		n.Name, n.bin = cmp.Or(n.Name, local.Name), cmp.Or(n.bin, local.Bin)
	}
	if n.bin == "" {
		return n, fmt.Errorf("there is no scontrol on PATH, in %s or beside slurmd", clusterBin(paths))
	}
	var err error
	if n.Name == "" {
		n.Name, err = n.nameOfHost(ctx)
	}
	return n, err
}

// nameOfHost follows a slurmd that was given no name, and takes the node whose NodeHostname is ours.
func (n Node) nameOfHost(ctx context.Context) (string, error) {
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	short, _, _ := strings.Cut(host, ".")
	for _, candidate := range slices.Compact([]string{short, host}) {
		if aliases, _ := n.run(ctx, "scontrol", "show", "aliases", candidate); len(strings.Fields(aliases)) == 1 {
			return strings.TrimSpace(aliases), nil
		}
	}
	return short, nil
}

// setting is the controller's value for a key of slurm.conf.
func (n Node) setting(ctx context.Context, name string) (string, error) {
	settings, err := n.run(ctx, "scontrol", "show", "config")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(settings) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("`scontrol show config` names no %s", name)
}

func (n Node) run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// These would filter what is listed, change how it is printed, or address another cluster.
	env := slices.DeleteFunc(proc.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS="}, func(prefix string) bool {
			return strings.HasPrefix(entry, prefix)
		})
	})
	var stdout bytes.Buffer
	err := n.runner.Run(ctx, proc.Command{Args: append([]string{filepath.Join(n.bin, program)}, args...), Env: env, Stdout: &stdout})
	if err == nil {
		return stdout.String(), nil
	}
	// scontrol prints some of its errors on stdout.
	err = errors.New(strings.Join(strings.Fields(fmt.Sprintf("%s: %v %s", program, err, &stdout)), " "))
	switch {
	// The last is what Slurm 22.05 says if it cannot connect to create a reservation.
	case errors.Is(ctx.Err(), context.DeadlineExceeded), says(err, "Unable to contact", "Socket timed out", "Unexpected message received"):
		return "", ErrUnreachable
	case says(err, "Invalid node name"):
		return "", fmt.Errorf("the cluster has no node called %s", n.Name)
	}
	return "", err
}

// says goes by an error's words, because Slurm's commands exit 1 whatever went wrong.
func says(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}
