package fleet

import "context"

// Step is one round of Drive, for a model that keeps the time itself.
func (d *Driver) Step(ctx context.Context, result *Publication, show func(Progress)) error {
	_, err := d.step(ctx, result, show)
	return err
}
