package fleet

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// presenceEvery is how often a driver shows that it is running.
const presenceEvery = 5 * time.Second

// presence is a driver's sign of life. It has a file of its own, as every node reads the document anew when that changes.
type presence struct {
	Running bool `json:"running"`
}

func presenceRecord(document string) statefile.Record[presence] {
	return statefile.Record[presence]{Path: document + ".history/driver", Version: 1}
}

// showPresence goes on until stop is called. A failure costs only a wrong line in `fleet status`.
func (d *Driver) showPresence(ctx context.Context) (stop func(abandoned bool)) {
	record := presenceRecord(d.to.location)
	object, err := d.to.open(record.Path)
	if err != nil {
		return func(bool) {}
	}
	write := func(ctx context.Context, running bool) {
		ctx, cancel := context.WithTimeout(ctx, presenceEvery)
		defer cancel()
		text, _ := record.Encode(presence{running})
		_ = object.Put(ctx, text)
	}
	write(ctx, true)
	beating, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for retry.Sleep(beating, presenceEvery) == nil {
			write(beating, true)
		}
	}()
	return func(abandoned bool) {
		cancel()
		if <-ended; abandoned {
			write(context.WithoutCancel(ctx), false)
		}
	}
}

// abandoned is false if that cannot be told, as by an account that may not read the history.
func (s *Survey) abandoned(ctx context.Context, now time.Time) bool {
	record := presenceRecord(s.Published)
	object, err := sharedstore.OpenObject(record.Path, s.Access.Access)
	if err != nil {
		return false
	}
	content, err := object.Get(ctx, "")
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	driver, err := record.Decode(content.Text)
	return err == nil && (!driver.Running || now.Sub(content.Modified).Seconds() > missedReports*presenceEvery.Seconds())
}
