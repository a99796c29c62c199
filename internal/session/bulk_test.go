package session

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// upload writes size bytes in pieces to a reader that keeps up, and calls move until that has them.
func (f *fake) upload(t *testing.T, client, server *stream.Stream, size, piece int, move func()) {
	t.Helper()
	done := make(chan error, 2)
	go func() {
		var err error
		for n := 0; n < size && err == nil; n += piece {
			_, err = client.Write(pattern[:piece])
		}
		done <- err
	}()
	go func() {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(server, int64(size)), make([]byte, 1<<20))
		done <- err
	}()
	for len(done) < 2 {
		move()
	}
	require.NoError(t, errors.Join(<-done, <-done))
}

func TestEachByteIsCopiedOnceAtEachEnd(t *testing.T) {
	for _, piece := range []int{32 << 10, 1 << 20} {
		onFake(t, func(t *testing.T, f *fake) {
			const size = 16 << 20
			client, server := f.connect(t)
			f.upload(t, client, server, size, piece, f.pump) // The rings grow.
			before, frames := f.sessions.shards.ReadCounters()[""], client.Stats().MessagesSent
			f.upload(t, client, server, size, piece, f.pump)
			copied := f.sessions.shards.ReadCounters()[""][progress.BytesCopied] - before[progress.BytesCopied]
			require.InDelta(t, 2, float64(copied)/size, 0.05, "in writes of %d bytes", piece)
			require.Less(t, client.Stats().MessagesSent-frames, int64(size/min(piece, 128<<10)*5/4), "frames")
		})
	}
}

// A write of a whole number of buffers takes no further message for its headers.
func TestHeadersNeedNoMessageOfTheirOwn(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		f.upload(t, client, server, 16<<20, 1<<20, f.pump)
		before := client.Stats().MessagesSent
		f.upload(t, client, server, 1<<20, 1<<20, f.pump)
		require.EqualValues(t, 4, client.Stats().MessagesSent-before)
	})
}

func TestDataInFlightFollowsThePath(t *testing.T) {
	posted := func(oneWay time.Duration, gigabits int) (most int) {
		onFake(t, func(t *testing.T, f *fake) {
			client, server := f.connect(t)
			f.upload(t, client, server, 32<<20, 1<<20, func() {
				f.exchange()
				most = max(most, f.raw[1].Posted())
			})
		}, func(f *fake) { f.oneWay, f.Rate = oneWay, 125*gigabits })
		return most >> 20
	}
	assert.Equal(t, 2, posted(time.Microsecond, 400), "MiB of receives on a short path")
	assert.Equal(t, 2, posted(100*time.Microsecond, 10), "on a slow port")
	assert.Equal(t, 4, posted(100*time.Microsecond, 100), "on a fast one")
	assert.Equal(t, 4, posted(10*time.Millisecond, 0), "on a long path")
}

func TestStalledLinkKeepsNoParcelFromThePool(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		other, sink := f.connect(t)
		f.upload(t, client, server, 4<<20, 32<<10, f.pump)
		f.raw[0].Refuse(math.MaxInt)
		startWrite(t, client, pattern[:1]) // Its message waits, and the rest behind it.
		before := f.buffersInUse()
		startWrite(t, other, pattern[:32<<10])
		require.Greater(t, f.buffersInUse(), before)
		time.Sleep(400 * time.Millisecond)
		require.LessOrEqual(t, f.buffersInUse(), before)

		f.raw[0].Refuse(0)
		time.Sleep(time.Second)
		f.pump()
		got := make([]byte, 32<<10)
		_, err := io.ReadFull(sink, got)
		require.NoError(t, err)
		require.True(t, slices.Equal(pattern[:32<<10], got), "wrong bytes")
	})
}
