package plan

import "github.com/hpc-agent/hpc-agent/internal/metadata"

// Runnable returns, by name, every config that some set can run, and the secrets in the Metadata. It is for
// showing only, and reports no faults.
func Runnable(snapshot metadata.Snapshot) (configs map[string]*Config, secrets []string) {
	d := openDocument(snapshot.Metadata, snapshot.Place, noTemplate())
	d.readAll()
	return d.configs, d.plan.Secrets
}
