package hooks

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// The kinds of path, named as in the variables CFN_OLD_… and CFN_NEW_….
const (
	LastUpdated  = "LAST_UPDATED"
	PhysicalID   = "PHYSICAL_RESOURCE_ID"
	MetadataKind = "METADATA"
)

// OnlyResource stands in a path for the one resource of a document that has an Init key.
const OnlyResource = "*"

// timeMarker is the key under which the Python tools store a time.
const timeMarker = "_datetime: special_serialization: not_regular_json_"

// Path is what a hook watches.
type Path struct {
	Resource, Kind string
	Keys           []string
}

// ParsePath reads a hook's path key.
func ParsePath(text string) (Path, error) {
	parts := strings.SplitN(text, ".", 4)
	if len(parts) >= 2 && strings.EqualFold(parts[0], "Resources") && parts[1] != "" {
		if parts[1] == OnlyResource {
			parts[1] = ""
		}
		switch {
		case len(parts) == 2:
			return Path{parts[1], LastUpdated, nil}, nil
		case strings.EqualFold(parts[2], "PhysicalResourceId"):
			return Path{parts[1], PhysicalID, nil}, nil
		case strings.EqualFold(parts[2], "Metadata") && (len(parts) == 3 || parts[3] == ""):
			return Path{parts[1], MetadataKind, nil}, nil
		case strings.EqualFold(parts[2], "Metadata"):
			return Path{parts[1], MetadataKind, jsondoc.SplitPath(parts[3])}, nil
		}
	}
	return Path{}, fmt.Errorf("unsupported path %q; write Resources.ID, Resources.ID.PhysicalResourceId or Resources.ID.Metadata[.key…]", text)
}

// Value is what the path holds, in the form that it is stored in. Nil is absent.
func (p Path) Value(snapshot metadata.Snapshot) (*jsondoc.Value, error) {
	switch {
	case p.Kind == MetadataKind:
		return snapshot.Metadata.Get(p.Keys...), nil
	case !snapshot.Described:
		return nil, errors.New("the document has no update time or physical id; watch Metadata, or publish it from the stack")
	case snapshot.Status == "DELETE_COMPLETE":
		return nil, nil
	case p.Kind == PhysicalID:
		return jsondoc.NewString(snapshot.PhysicalID), nil
	case snapshot.Updated.IsZero():
		return nil, errors.New("CloudFormation gave no update time")
	}
	return jsondoc.NewMap().Set(timeMarker, jsondoc.NewString(snapshot.Updated.UTC().Format(`"2006-01-02T15:04:05.000000"`))), nil
}

// Variable is a value as the action sees it.
func (p Path) Variable(value *jsondoc.Value) string {
	if stamp, isTime := value.Get(timeMarker).Scalar(); isTime && p.Kind == LastUpdated {
		return strings.TrimSuffix(strings.Trim(stamp, `"`), ".000000")
	}
	if value.Is(jsondoc.String) {
		return value.Text
	}
	return value.OneLine()
}

// Finds reports whether the hook's path holds anything in a reading of its resource.
func (h Hook) Finds(reading metadata.Reading) (bool, error) {
	watched, err := ParsePath(h.Path)
	if err != nil {
		return false, err
	}
	value, err := watched.Value(reading.Snapshots[watched.Resource])
	return !value.Empty(), err
}
