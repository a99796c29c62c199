package session

import (
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// burst tries more short writes than an idle ring has credit for, and returns how many have to wait.
func burst(t *testing.T, s *stream.Stream) (waiting int) {
	const writes = 12
	before := s.Stats().BytesWritten
	go func() {
		for range writes {
			_, err := s.Write([]byte{1})
			assert.NoError(t, err)
		}
	}()
	synctest.Wait()
	return writes - int(s.Stats().BytesWritten-before)
}

func TestRingDeepensForBurstsOfShortWrites(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, _ := f.connect(t)
		require.Positive(t, burst(t, client), "an idle ring is shallow")
		f.pump()
		require.Zero(t, burst(t, client))
		f.pump()
	})
}

func TestRingShrinksUnderRequestsAndReplies(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		defer abort(client)
		defer abort(server)
		idle := server.Stats().RingBytes
		f.upload(t, client, server, 4<<20, 1<<20, f.pump)
		require.Greater(t, server.Stats().RingBytes, idle)

		for _, s := range []*stream.Stream{client, server} {
			go func() { _, _ = io.Copy(struct{ io.Writer }{s}, struct{ io.Reader }{s}) }()
		}
		_, err := client.Write([]byte{1})
		require.NoError(t, err)
		for round := range 2500 {
			for _, raw := range f.raw { // pump would never return.
				time.Sleep(time.Millisecond)
				raw.Deliver(math.MaxInt, false)
				raw.Complete(math.MaxInt)
			}
			synctest.Wait()
			if round >= 1500 {
				require.Equal(t, idle, server.Stats().RingBytes)
			}
		}
	})
}
