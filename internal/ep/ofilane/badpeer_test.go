package ofilane_test

import (
	"encoding/binary"
	"io"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// These build messages from docs/protocol.md, and so pin the wire format too.

func message(seq, received, limit uint16, body ...[]byte) []byte {
	b := []byte{0, 11, 11, 0}
	for _, n := range []uint16{seq, received, limit, 0} {
		b = binary.LittleEndian.AppendUint16(b, n)
	}
	return append(b, slices.Concat(body...)...)
}

func prefix(link, length uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, link), length)
}

const fin, closed = 1, 2

// frame returns one of link 0, with a window of 384 KiB.
func frame(flags uint32, consumed uint64, payload string) []byte {
	b := binary.LittleEndian.AppendUint32(prefix(0, uint32(12+len(payload))), flags|384<<8)
	return append(binary.LittleEndian.AppendUint64(b, consumed), payload...)
}

// onVictim runs test on an end that has sent one message, and has received none.
func onVictim(t *testing.T, test func(t *testing.T, f *fake, b party)) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(128)
		defer done()
		a, b := open(t, f, stream.Config{})
		defer hangUp(a, b)
		synctest.Wait()
		test(t, f, b)
	})
}

func TestWireFormatIsUnderstood(t *testing.T) {
	onVictim(t, func(t *testing.T, _ *fake, b party) {
		b.Forge(message(0, 0, 6, frame(0, 0, "hello, ")), message(1, 0, 6), message(2, 0, 6, frame(fin, 0, "world")))
		got, err := io.ReadAll(b.s)
		require.NoError(t, err)
		require.Equal(t, "hello, world", string(got))
	})
}

func TestBrokenMessagesResetOnlyTheirConnection(t *testing.T) {
	var flood [][]byte
	for seq := range uint16(6) {
		flood = append(flood, message(seq, 0, 6))
	}
	tiny := message(0, 0, 6)
	tiny[2] = 4
	for says, messages := range map[string][][]byte{
		"shorter than its header":      {{1, 2, 3}},
		"larger than the receive":      {message(0, 0, 6, make([]byte, 4096))},
		"message 7 came where 0":       {message(7, 0, 6)},
		"never sent":                   {message(0, 3, 6)},
		"took back credit, or offered": {message(0, 0, 2)},
		"offered more than":            {message(0, 0, 30000)},
		"offered receives of 16 bytes": {tiny},
		"stray bytes":                  {message(0, 0, 6, []byte{1})},
		"claims 4294967295 bytes":      {message(0, 0, 6, prefix(0, 1<<32-1))},
		"a frame of 0 bytes":           {message(0, 0, 6, prefix(0, 0))},
		"it has read 1 bytes":          {message(0, 0, 6, frame(0, 1, ""))},
		"without credit":               flood,
	} {
		t.Run(says, func(t *testing.T) {
			onVictim(t, func(t *testing.T, f *fake, b party) {
				c, d := connect(t, f, stream.Config{})
				defer hangUp(c, d)
				if says == "without credit" { // It cannot return any, having used its own up.
					starve(b)
				}
				b.Forge(messages...)
				synctest.Wait()
				if says == "without credit" {
					b.Forge(message(6, 0, 6))
				}
				err := <-b.startRead(1)
				require.ErrorIs(t, err, syscall.ECONNRESET)
				require.ErrorContains(t, err, says)
				requireWorks(t, c, d)
				require.Empty(t, f.Faults())
			})
		})
	}
}

// starve keeps p from sending anything, credit included.
func starve(p party) {
	p.Refuse(1 << 30)
	p.startWrite(1)
	synctest.Wait()
}

func TestPeerThatStopsReadingCannotMakeMessagesPileUp(t *testing.T) {
	onVictim(t, func(t *testing.T, _ *fake, b party) {
		queued := 0
		for seq := range uint16(20) {
			drain := message(seq, uint16(queued), uint16(queued+4000))
			drain[0] = 2
			b.Forge(drain)
			synctest.Wait()
			queued = max(queued, b.Queued())
		}
		require.Greater(t, queued, 256)
		require.Less(t, queued, 5000)
	})
}

func TestPeerCannotHoldCloseWithChatter(t *testing.T) {
	onVictim(t, func(t *testing.T, _ *fake, b party) {
		b.startWrite(100 << 10)
		synctest.Wait()
		require.NoError(t, b.s.SetLinger(1))
		closed := start(b.s.Close)
		// It acknowledges everything, and never grants enough for a frame.
		for seq := range uint16(6) {
			synctest.Wait()
			sent := uint16(b.Queued())
			ping := message(seq, sent, max(6, sent+1))
			ping[0] = 1
			b.Forge(ping)
			time.Sleep(500 * time.Millisecond)
		}
		require.Len(t, closed, 1)
	})
}

func FuzzMessages(f *testing.F) {
	f.Add(message(0, 0, 6, frame(0, 0, "hello")), message(1, 0, 7, frame(fin|closed, 0, "")))
	f.Add(message(0, 0, 6, frame(fin, 0, ""), frame(0, 0, "late")), []byte{})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		synctest.Test(t, func(t *testing.T) {
			fabric, done := newFake(128)
			defer done()
			a, b := open(t, fabric, stream.Config{})
			c, d := connect(t, fabric, stream.Config{})
			defer hangUp(a, b, c, d)
			b.Forge(first, second)
			synctest.Wait()
			require.LessOrEqual(t, b.s.Stats().Unread, max(0, len(first)-32)+max(0, len(second)-32))
			requireWorks(t, c, d)
		})
	})
}
