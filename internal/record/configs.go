package record

import "github.com/hpc-agent/hpc-agent/internal/host/statefile"

// Configs are those that inits have applied in full from one Metadata.
type Configs struct {
	Node statefile.NodeID `json:"node"`
	// Digest is that of the Metadata.
	Digest string   `json:"digest"`
	Names  []string `json:"names"`
}

// Configs keeps a node that catches up on updates.configsets from running a config twice.
func (f Files) Configs() statefile.Record[Configs] {
	return statefile.Record[Configs]{Path: f.Dir + "/configs.json", Version: 1, Private: true}
}
