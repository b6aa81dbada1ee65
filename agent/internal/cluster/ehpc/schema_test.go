package ehpc

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSchemaHasEveryProperty(t *testing.T) {
	assert.Len(t, clusterSchema(), 53)
}
