package statefile

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// NodeID says which machine wrote a record, since images are cloned with their state.
// The zero value is unknown.
type NodeID struct {
	Kind  string `json:"kind,omitempty"`
	Value string `json:"value,omitempty"`
}

// The kinds of NodeID.
const (
	ConfiguredID = "configured"
	// InstanceID is the only kind that may take a request to read.
	InstanceID = "instance"
	MachineID  = "machine"
)

// Differs is true only when that is certain: an unknown id, or one of another kind, proves nothing.
func (id NodeID) Differs(other NodeID) bool {
	return id.Value != "" && other.Value != "" && id.Kind == other.Kind && id.Value != other.Value
}

// Stamp changes whenever one of the files is written, replaced or removed. It reads none of them.
func Stamp(paths ...string) string {
	var stamp strings.Builder
	for _, path := range paths {
		stamp.WriteString(path)
		if info, err := os.Stat(path); err == nil {
			if stat, ok := info.Sys().(*syscall.Stat_t); ok {
				fmt.Fprint(&stamp, ":", stat.Ino, stat.Size, stat.Ctim.Nano())
			}
		}
		stamp.WriteByte('\n')
	}
	return stamp.String()
}
