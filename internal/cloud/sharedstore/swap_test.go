package sharedstore

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func swapBucket(t *testing.T) (*fakecloud.S3, Access) {
	s3 := fakecloud.NewS3(fakecloud.Region)
	t.Cleanup(s3.Close)
	for _, entry := range append(s3.Env(), "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1", "HOME="+t.TempDir()) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	return s3, Access{Network: awsenv.Network{Region: fakecloud.Region}, IMDS: awsenv.NewIMDS(zap.NewNop().Sugar(), nil)}
}

func TestRacingWritersLoseNoUpdate(t *testing.T) {
	const writers, each = 6, 5
	_, access := swapBucket(t)
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	for _, location := range []string{filepath.Join(dir, "new", "log"), "s3://fleet/log"} {
		var all sync.WaitGroup
		for writer := range writers {
			all.Go(func() {
				object, _ := OpenObject(location, access)
				for done := 0; done < each; {
					old, _ := object.Get(t.Context(), "")
					exclusive, err := object.Swap(t.Context(), old, []byte(string(old.Text)+strconv.Itoa(writer)))
					if !errors.Is(err, ErrConflict) {
						assert.NoError(t, err)
						assert.True(t, exclusive)
						done++
					}
				}
			})
		}
		all.Wait()
		object, _ := OpenObject(location, access)
		content, err := object.Get(t.Context(), "")
		require.NoError(t, err)
		assert.Len(t, content.Text, writers*each, location)
	}
}

func TestSwapWithoutConditionsStillLooksFirst(t *testing.T) {
	s3, access := swapBucket(t)
	s3.Refuse(func(r *http.Request) (int, string) {
		if r.Method == http.MethodPut && r.Header.Get("If-Match")+r.Header.Get("If-None-Match") != "" {
			return http.StatusBadRequest, "NotImplemented"
		}
		return 0, ""
	})
	object, _ := OpenObject("s3://fleet/a", access)
	exclusive, err := object.Swap(t.Context(), Content{}, []byte("first"))
	require.NoError(t, err)
	assert.False(t, exclusive)
	_, err = object.Swap(t.Context(), Content{}, []byte("second"))
	assert.ErrorIs(t, err, ErrConflict)
	assert.Equal(t, "first", s3.Object("a"))
}

func TestSwapKnowsItsOwnWriteWhoseReplyWasLost(t *testing.T) {
	_, access := swapBucket(t)
	object, _ := OpenObject("s3://fleet/a", access)
	for range 2 {
		_, err := object.Swap(t.Context(), Content{}, []byte("same"))
		assert.NoError(t, err)
	}
}
