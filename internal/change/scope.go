package change

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// enterScope moves this process into a systemd scope of its own. It, its hook and any daemon that the
// hook leaves behind then survive a restart of the service that started it.
func enterScope(ctx context.Context) error {
	if _, err := os.Stat("/run/systemd/system"); err != nil || os.Geteuid() != 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	systemd, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach systemd: %w", err)
	}
	defer systemd.Close()
	name := "hpc-agent-worker-" + strings.ToLower(rand.Text()[:10]) + ".scope"
	properties := []dbus.Property{dbus.PropDescription("hpc-agent hook or bootstrap"), dbus.PropPids(uint32(os.Getpid()))}
	result := make(chan string, 1)
	if _, err := systemd.StartTransientUnitContext(ctx, name, "fail", properties, result); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("start %s: %s", name, outcome)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("start %s: %w", name, ctx.Err())
	}
}
