package slurm

import (
	"context"
	"slices"
	"strings"
)

// PoweringDown reports whether Slurm is powering the node down for want of work. One that it has found
// faulty is powered down too, and does not count.
func (n Node) PoweringDown(ctx context.Context) bool {
	state, _ := n.state(ctx)
	flags := strings.Split(state, "+")
	has := func(some ...string) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return slices.Contains(some, flag) })
	}
	return has("POWERING_DOWN", "POWERED_DOWN", "POWER_DOWN") && !has("DOWN", "DOWN*", "FAIL")
}
