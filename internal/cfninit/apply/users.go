package apply

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
)

func (b *build) users(ctx context.Context) error {
	for _, user := range b.config.Users {
		if err := b.step(ctx, plan.Users, user.Name, func() (bool, error) { return b.user(ctx, user) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) user(ctx context.Context, user plan.User) (changed bool, err error) {
	existing, err := b.accounts.user(ctx, user.Name)
	if err != nil {
		return false, err
	}
	if existing != nil && user.UID != "" && user.UID != strconv.Itoa(existing.id) {
		return false, fmt.Errorf("user %s exists with uid %d, but uid %s was requested", user.Name, existing.id, user.UID)
	}
	gids := make([]int, len(user.Groups))
	for i, name := range user.Groups {
		if gids[i], err = b.accounts.owner(ctx, groupDB, name); err != nil {
			return false, err
		}
	}
	if existing != nil {
		return b.modifyUser(ctx, user, existing, gids)
	}
	args := []string{"/usr/sbin/useradd", "-M", "-r", "--shell", "/sbin/nologin"}
	// useradd makes a group of the user's name, and fails if there is one, unless it is told to use it.
	if own, err := b.accounts.find(ctx, groupDB, user.Name); err != nil {
		return false, err
	} else if own != nil {
		args = append(args, "-g", strconv.Itoa(own.id))
	}
	args = withOption(withOption(withOption(args, "-d", user.HomeDir), "-u", user.UID), "-G", joinIDs(gids))
	if err := b.runTool(ctx, tool(append(args, "--", user.Name)...)); err != nil {
		return false, err
	}
	b.accounts.forget() // useradd may have made a group of the same name
	b.log.Infof("Added user %s successfully", user.Name)
	return true, nil
}

func (b *build) modifyUser(ctx context.Context, user plan.User, existing *account, gids []int) (bool, error) {
	args := []string{"/usr/sbin/usermod"}
	if len(gids) > 0 {
		current, err := b.accounts.supplementary(ctx, user.Name)
		if err != nil {
			return false, err
		}
		if !slices.Equal(asSet(current), asSet(gids)) {
			args = withOption(args, "-G", joinIDs(gids))
		}
	}
	if user.HomeDir != existing.home {
		args = withOption(args, "-d", user.HomeDir)
	}
	if len(args) == 1 {
		return false, nil
	}
	if err := b.runTool(ctx, tool(append(args, "--", user.Name)...)); err != nil {
		return false, err
	}
	b.log.Infof("Modified user %s successfully", user.Name)
	return true, nil
}

func asSet(ids []int) []int { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func joinIDs(ids []int) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(id)
	}
	return strings.Join(texts, ",")
}
