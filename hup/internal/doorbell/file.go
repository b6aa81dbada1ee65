package doorbell

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// file is what a doorbell listens to.
type file struct {
	// places are tried in order: some login nodes mount only the second of ParallelCluster's two.
	places    []*place
	malformed error
}

type place struct {
	object    sharedstore.Object
	tag, last string
}

func newFile(settings config.Settings, access sharedstore.Access) *file {
	locations := []string{settings.Fleet.Doorbell}
	if settings.Fleet.Doorbell == config.Auto {
		const name = "/cluster-config-version"
		locations = []string{settings.Paths.Cluster("shared") + name, settings.Paths.Cluster("shared_login_nodes") + name}
	}
	bell := new(file)
	for _, location := range locations {
		object, err := sharedstore.OpenObject(location, access)
		if err != nil {
			return &file{malformed: fmt.Errorf("fleet.doorbell: %w", err)}
		}
		bell.places = append(bell.places, &place{object: object})
	}
	return bell
}

// read returns a text that changes whenever the file is written. The time is part of it, since an
// update and its rollback may both fall between two ticks.
func (b *file) read(ctx context.Context) (string, error) {
	first := b.malformed
	for _, place := range b.places {
		content, err := place.object.Get(ctx, place.tag)
		switch {
		case err == nil:
			place.tag, place.last = content.Tag, metadata.Digest(string(content.Text), content.Modified.String())
			return place.last, nil
		case errors.Is(err, sharedstore.ErrUnchanged):
			return place.last, nil
		case errors.Is(err, sharedstore.ErrBlocked):
			return "", err // the next is on the same server
		case first == nil || errors.Is(first, fs.ErrNotExist) && !errors.Is(err, fs.ErrNotExist):
			first = err
		}
	}
	return "", first
}
