package session

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/stream"
)

func onAreas(t *testing.T, test func(*testing.T, *fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 128, 64, stream.Config{Spin: -1}, withAreas)
		defer f.close()
		test(t, f)
	})
}

func reference(offset, length uint32) string {
	return string(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, offset), length))
}

// byReference is the header of a frame with the first window, FIN and a reference.
const byReference = "\x11\x00\x00\x00" + "\x00\x00\x06\x00\x00\x00\x00\x00"

var opened = slices.Concat(frame(1, openStep), frame(1, confirmStep))

func TestReferenceIsUnderstood(t *testing.T) {
	onAreas(t, func(t *testing.T, f *fake) {
		const last = ofitest.AreaSize - 5
		copy(f.areas[1].Peer()[last:], "hello")
		f.forge(1, opened, frame(1, byReference+reference(last, 5)))
		got, err := io.ReadAll(streamOf(f.accept()))
		require.NoError(t, err)
		require.Equal(t, "hello", string(got))
	})
}

func TestBadReferenceEndsTheEndpoint(t *testing.T) {
	for says, bad := range map[string][]byte{
		"5 bytes at offset 67108860":   frame(1, byReference+reference(ofitest.AreaSize-4, 5)),
		"2 bytes at offset 4294967295": frame(1, byReference+reference(math.MaxUint32, 2)),
		"4294967295 bytes at offset 2": frame(1, byReference+reference(2, math.MaxUint32)),
		"0 bytes at offset 0":          frame(9, byReference+reference(0, 0)),
		"a reference has 3 bytes":      frame(1, byReference+"abc"),
		"64, which it did not have":    frame(0, reference(64, 5)),
	} {
		onAreas(t, func(t *testing.T, f *fake) {
			f.forge(1, opened, bad)
			require.ErrorContains(t, f.err(1), says)
		})
	}
}

func FuzzReferences(f *testing.F) {
	f.Add(slices.Concat(frame(1, byReference+reference(0, 5)), frame(7, byReference+reference(9, 1<<18))))
	f.Add(frame(0, reference(64, 4096)))
	f.Fuzz(func(t *testing.T, frames []byte) {
		onAreas(t, func(t *testing.T, f *fake) {
			f.forge(1, opened, frames)
			for link := f.accept(); link != nil; link = f.accept() {
				require.LessOrEqual(t, streamOf(link).Stats().Unread, 384<<10)
				abort(streamOf(link))
			}
		})
	})
}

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
	for _, on := range []func(*testing.T, func(*testing.T, *fake)){onFake, onAreas} {
		for _, piece := range []int{32 << 10, 1 << 20} {
			on(t, func(t *testing.T, f *fake) {
				const size = 16 << 20
				client, server := f.connect(t)
				f.upload(t, client, server, size, piece, f.pump) // The rings grow.
				before, frames := f.sessions.shards.ReadCounters()[""], client.Stats().MessagesSent
				f.upload(t, client, server, size, piece, f.pump)
				copied := f.sessions.shards.ReadCounters()[""][progress.BytesCopied] - before[progress.BytesCopied]
				require.InDelta(t, 2, float64(copied)/size, 0.05, "in writes of %d bytes", piece)
				require.Less(t, client.Stats().MessagesSent-frames, int64(size/(128<<10)*5/4), "frames")
			})
		}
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
	posted := func(oneWay time.Duration) (most int) {
		onFake(t, func(t *testing.T, f *fake) {
			client, server := f.connect(t)
			f.upload(t, client, server, 32<<20, 1<<20, func() {
				for _, raw := range f.raw {
					synctest.Wait()
					most = max(most, f.raw[1].Posted())
					time.Sleep(oneWay)
					raw.Deliver(math.MaxInt, false)
					raw.Complete(math.MaxInt)
				}
			})
		})
		return most >> 20
	}
	require.Equal(t, [2]int{2, 4}, [2]int{posted(time.Microsecond), posted(10 * time.Millisecond)}, "MiB of receives")
}

func TestStalledLinkKeepsNoParcelFromThePool(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		f.upload(t, client, server, 4<<20, 32<<10, f.pump)
		f.raw[0].Refuse(math.MaxInt)
		_, err := client.Write(pattern[:1]) // Its message waits, and the rest behind it.
		require.NoError(t, err)
		before := f.buffersInUse()
		for n := 1; n < 200<<10; n += 32 << 10 {
			_, err := client.Write(pattern[n:][:32<<10])
			require.NoError(t, err)
		}
		require.Greater(t, f.buffersInUse(), before)
		time.Sleep(time.Second)
		require.LessOrEqual(t, f.buffersInUse(), before)

		f.raw[0].Refuse(0)
		require.NoError(t, client.CloseWrite())
		time.Sleep(time.Second)
		f.pump()
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		require.True(t, slices.Equal(pattern[:1+7*32<<10], got), "wrong bytes")
	})
}

func TestPeerThatReturnsNothingHoldsOnlyItsShare(t *testing.T) {
	const limit = 4 << 20
	onAreas(t, func(t *testing.T, f *fake) {
		clients := make([]*stream.Stream, 20)
		for i := range clients { // That comes first, so that all have full windows.
			clients[i], _ = f.connect(t)
		}
		f.pump()
		f.budget.SetLimit(limit)
		for _, client := range clients { // No time passes, so the readers keep their loans.
			_, err := client.Write(pattern[:256<<10])
			require.NoError(t, err)
			f.pump()
		}
		require.Less(t, clients[0].Stats().RingBytes, limit/3)
	})
}

func TestWriteAroundAPageTakesOneMessage(t *testing.T) {
	onAreas(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		for _, size := range []int{1 << 10, 4<<10 + 1, 4 << 10, 4<<10 - 1, 4<<10 - 31, 8 << 10} {
			before := client.Stats().MessagesSent
			_, err := client.Write(pattern[:size])
			require.NoError(t, err)
			f.pump()
			_, err = io.ReadFull(server, make([]byte, size))
			require.NoError(t, err)
			require.Equal(t, before+1, client.Stats().MessagesSent, "%d bytes", size)
		}
	})
}
