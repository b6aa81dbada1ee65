package template

import (
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// IsParameterFile recognises values under Parameters with nothing else but Tags and StackPolicy, as CodePipeline
// has them. A plain map of values is not recognised, as Metadata for hooks looks the same.
func IsParameterFile(document *jsondoc.Value) bool {
	isForeign := func(field jsondoc.Field) bool {
		return !slices.Contains([]string{"Parameters", "Tags", "StackPolicy"}, field.Key)
	}
	values := document.Get("Parameters")
	return (values.Is(jsondoc.Map) || values.Is(jsondoc.List)) && !slices.ContainsFunc(document.Members(), isForeign)
}
