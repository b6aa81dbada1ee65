package apply

import (
	"context"
	"fmt"
	"strconv"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
)

func (b *build) groups(ctx context.Context) error {
	for _, group := range b.config.Groups {
		if err := b.step(ctx, plan.Groups, group.Name, func() (bool, error) { return b.group(ctx, group) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) group(ctx context.Context, group plan.Group) (created bool, err error) {
	existing, err := b.accounts.find(ctx, groupDB, group.Name)
	if err != nil {
		return false, err
	}
	if existing != nil {
		if group.GID != "" && group.GID != strconv.Itoa(existing.id) {
			return false, fmt.Errorf("group %s exists with gid %d, but gid %s was requested", group.Name, existing.id, group.GID)
		}
		return false, nil
	}
	args := withOption([]string{"/usr/sbin/groupadd", "-r"}, "-g", group.GID)
	if err := b.runTool(ctx, tool(append(args, "--", group.Name)...)); err != nil {
		return false, err
	}
	b.log.Infof("Created group %s successfully", group.Name)
	return true, nil
}

// withOption adds an option unless its value is empty.
func withOption(args []string, option, value string) []string {
	if value == "" {
		return args
	}
	return append(args, option, value)
}
