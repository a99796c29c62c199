package stream

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Bytes that are lent make a stream look quiet even after its shard has closed.
func TestReadinessBesideReadFuncPollsNoClosedShard(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.send(0, pattern(10))
		time.Sleep(time.Minute) // The bytes leave the shard's memory.
		_, err := s.ReadFunc(func([]byte) int {
			p.locked(func() { p.retire(syscall.ECONNRESET) })
			time.Sleep(time.Minute)
			r, err := s.Readiness()
			assert.NoError(t, err)
			assert.Equal(t, Quiet, r)
			return 4
		})
		require.NoError(t, err)
		r, err := s.Readiness()
		require.NoError(t, err)
		assert.Equal(t, HasData, r)
	})
}
