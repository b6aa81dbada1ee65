package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAModeIsWhatWasMeantQuotedOrNot(t *testing.T) {
	t.Parallel()
	modeOf := func(text string) (mode uint32, warned bool) {
		config, report := configOf(t, fmt.Sprintf(`files: {/a: {content: x, mode: %q}}`, text))
		require.NoError(t, report.Err(), text)
		return *config.Files[0].Mode, len(report.Warnings) > 0
	}
	for _, meant := range []uint32{
		0o400, 0o440, 0o444, 0o500, 0o550, 0o555, 0o600, 0o640, 0o644, 0o660, 0o664, 0o666, 0o700, 0o710, 0o711, 0o744, 0o750, 0o751,
		0o755, 0o770, 0o775, 0o2755, 0o4750, 0o4755, 0o100644,
	} {
		mode, warned := modeOf(fmt.Sprintf("%o", meant))
		assert.Equal(t, meant&0o7777, mode, "%o", meant)
		assert.False(t, warned, "%o", meant)

		mode, warned = modeOf(fmt.Sprint(meant))
		assert.Equal(t, meant&0o7777, mode, "unquoted 0%o", meant)
		assert.True(t, warned, "unquoted 0%o", meant)
	}
	mode, warned := modeOf("511") // or an unquoted 0777
	assert.EqualValues(t, 0o511, mode)
	assert.True(t, warned)

	mode, _ = modeOf("000256")
	assert.EqualValues(t, 0o256, mode, "YAML leaves no leading zero")
	config, _ := configOf(t, fmt.Sprintf(`files: {/a: {content: /b, mode: "%d"}}`, 0o120777))
	assert.Equal(t, "/b", config.Files[0].Link)
}
