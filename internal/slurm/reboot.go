package slurm

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// RebootPending reports whether Slurm will reboot the node once it is idle, or has done so and awaits its return.
func (n Node) RebootPending(ctx context.Context) (bool, error) {
	state, err := n.state(ctx)
	return strings.Contains(state, "REBOOT"), err
}

// Reboot has Slurm reboot the node once it is idle. ASAP or a nextstate would erase a drain that someone else has set.
func (n Node) Reboot(ctx context.Context) error {
	if _, err := n.run(ctx, "scontrol", "reboot", n.Name); err != nil {
		return err
	}
	// The request succeeds even where it is skipped, as for a node that is powering down.
	state, err := n.state(ctx)
	if err == nil && !strings.Contains(state, "REBOOT") {
		return fmt.Errorf("the controller ignored the request to reboot %s, whose state is %s", n.Name, state)
	}
	return err
}

// ResumeTimeout is how long Slurm waits for a node to come back from a reboot.
func (n Node) ResumeTimeout(ctx context.Context) (time.Duration, error) {
	text, err := n.setting(ctx, "ResumeTimeout")
	if err != nil {
		return 0, err
	}
	number, _, _ := strings.Cut(text, " ")
	seconds, err := strconv.Atoi(number)
	if err != nil {
		return 0, fmt.Errorf("`scontrol show config` gives %q for ResumeTimeout", text)
	}
	return time.Duration(seconds) * time.Second, nil
}

// state is the node's, with its flags, such as IDLE+RESERVED+REBOOT_REQUESTED.
func (n Node) state(ctx context.Context) (string, error) {
	record, err := n.run(ctx, "scontrol", "show", "node", n.Name)
	if err != nil {
		return "", err
	}
	for field := range strings.FieldsSeq(record) {
		if state, found := strings.CutPrefix(field, "State="); found {
			return state, nil
		}
	}
	return "", fmt.Errorf("`scontrol show node %s` gives no state", n.Name)
}
