package session

import (
	"encoding/binary"
	"io"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These build frames from docs/protocol.md, and so pin the wire format too.
const (
	zero        = "\x00\x00\x00\x00\x00\x00\x00\x00"
	hangUp      = "\x80\x00\x00\x00" + zero
	openStep    = "\x81\x00\x00\x00" + zero
	welcomeStep = "\x82\x80\x01\x00" + "\x01\x04\x01\x00\x00\x00\x00\x00" // It gives a window of 384 KiB, and the port 1025.
	confirmStep = "\x83\x00\x00\x00" + zero
	// hello is a stream's frame with that window, FIN and five bytes.
	hello = "\x01\x80\x01\x00" + zero + "hello"
)

func step(kind byte, value uint64) string {
	return string(binary.LittleEndian.AppendUint64([]byte{kind, 0, 0, 0}, value))
}

func frame(link uint32, body string) []byte {
	b := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, link), uint32(len(body)))
	return append(b, body...)
}

// forge gives one end a message that follows its peer's last, and says nothing new in its header.
func (f *fake) forge(end int, frames ...[]byte) {
	header := f.raw[end].LastArrival()[:12]
	binary.LittleEndian.PutUint16(header[4:], binary.LittleEndian.Uint16(header[4:])+1)
	f.raw[end].Forge(append(header, slices.Concat(frames...)...))
	synctest.Wait()
}

func (f *fake) err(end int) error {
	e := f.endpoints[end]
	e.Home().Lock()
	defer e.Home().FlushAndUnlock()
	return e.Err()
}

func TestListenerUnderstandsTheWireFormat(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		f.forge(1, frame(1, openStep), frame(2, openStep), frame(1, hangUp), frame(2, confirmStep), frame(2, hello))
		got, err := io.ReadAll(streamOf(f.accept()))
		require.NoError(t, err)
		require.Equal(t, "hello", string(got))
		require.Nil(t, f.accept())
		require.Equal(t, 1, f.conns())
	})
}

func TestDialerUnderstandsTheWireFormat(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		first, second := f.dialed.request(-1), f.dialed.request(-1)
		f.forge(0, frame(1, welcomeStep), frame(2, step(0x82, 10<<16)))
		link, err := f.finish(t.Context(), first)
		require.NoError(t, err)
		local, _ := link.Addrs()
		require.Equal(t, "192.0.2.1:1025", local.String())
		_, err = f.finish(t.Context(), second)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.ErrorContains(t, err, "MaxConnsPerHost")
	})
}

func TestBrokenStepCostsOnlyItsLink(t *testing.T) {
	for name, body := range map[string]string{
		"data before the confirmation": hello,
		"a second request":             openStep,
		"an answer from the dialer":    welcomeStep,
		"an unknown step":              step(0xff, 0),
		"a listener's token":           step(0x84, 1),
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, f *fake) {
				f.forge(1, frame(1, openStep), frame(1, body), frame(1, confirmStep), frame(2, openStep), frame(2, confirmStep))
				require.NotNil(t, f.accept())
				require.Nil(t, f.accept())
				require.Equal(t, 1, f.conns())
				require.NoError(t, f.err(1))
			})
		})
	}
}

func TestOneEndpointCannotTakeTheWholeBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 128, 4096, stream.Config{Spin: -1})
		defer f.close()
		for range 4096 {
			f.dialed.request(-1)
		}
		f.pump()
		require.EqualValues(t, wire.MaxOpening+1, f.reserved.Load())
	})
}

func TestReusedLinkNumberEndsTheEndpoint(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		f.forge(1, frame(5, openStep), frame(5, hangUp), frame(5, openStep))
		require.ErrorContains(t, f.err(1), "link 5 after link 5")
		require.Zero(t, f.reserved.Load())
	})
}

func TestDialerThatTakesNoAnswersCannotMakeThemPileUp(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		e := f.endpoints[1]
		f.raw[1].Refuse(1 << 30)
		e.Home().Lock()
		for range 2 * wire.MaxSteps {
			e.SendStep(1, wire.Answer(wire.RefusedBacklog, 0, 0))
		}
		e.Home().FlushAndUnlock()
		f.forge(1, frame(2, openStep))
		require.ErrorContains(t, f.err(1), "does not take the answers")
	})
}

func TestNoLinkOpensBeforeTheProof(t *testing.T) {
	for name, frames := range map[string][][]byte{
		"a confirmation":         {frame(0, confirmStep), frame(0, hello)},
		"data":                   {frame(0, hello)},
		"a further link":         {frame(1, openStep), frame(1, confirmStep), frame(1, hello)},
		"one after a hang-up":    {frame(0, hangUp), frame(1, openStep), frame(1, confirmStep)},
		"its own word for it":    {frame(0, step(0x85, 0)), frame(0, confirmStep)},
		"nothing but a new pool": {frame(0, step(0x86, 1))},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake(t, 128, 64, stream.Config{Spin: -1}, func(f *fake) { f.unproven = true })
				defer f.close()
				require.EqualValues(t, 1, f.reserved.Load())
				f.forge(1, frames...)
				require.LessOrEqual(t, f.conns(), 1)
				time.Sleep(wire.HandshakeTimeout + 2*time.Second)
				require.Empty(t, f.accepted)
				require.Error(t, f.err(1), "the endpoint has outlived the handshake's time")
				require.Zero(t, f.reserved.Load())
				require.Empty(t, f.gate.clients.hosts)
			})
		})
	}
}

func TestMisuseOfThePoolEndsTheEndpoint(t *testing.T) {
	// The quota is used up, so that the pools are empty.
	const grant, loan, giveBack, pooled = 0x86, 0x87, 0x88, 0x10
	for name, tc := range map[string]struct{ body, says string }{
		"an overdraw on no link": {step(pooled, 0) + "x", "1 bytes of a pool that had 0"},
		"a return of too much":   {step(giveBack, 1<<64-1), "of a pool that had 0"},
		"a huge grant":           {step(grant, 1<<30+1), "no pool has more"},
		"a loan that overflows":  {step(loan, 1<<63), "no pool has more"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake(t, 128, 64, stream.Config{Spin: -1}, func(f *fake) { f.budget.Buffered.Charge(1 << 30) })
				defer f.close()
				_, server := f.connect(t)
				f.forge(1, frame(99, tc.body))
				_, err := server.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ECONNRESET)
				require.ErrorContains(t, err, tc.says)
			})
		})
	}
}

// Whatever frames either end gets, nothing panics, and all that they made the
// listener hold is given back with the endpoint.
func FuzzSteps(f *testing.F) {
	f.Add(slices.Concat(frame(1, openStep), frame(1, confirmStep), frame(1, hello), frame(1, hangUp)), frame(1, welcomeStep))
	f.Add(slices.Concat(frame(1<<32-1, openStep), frame(0, openStep)), slices.Concat(frame(1, welcomeStep), frame(1, welcomeStep)))
	f.Add(slices.Concat(frame(3, openStep), frame(3, hello)), slices.Concat(frame(1, step(0x82, 5<<16)), frame(7, openStep)))
	f.Add(slices.Concat(frame(0, step(0x87, 1<<20)), frame(0, step(0x88, 1<<20))), slices.Concat(frame(1, step(0x85, 0)), frame(0, step(0x86, 0))))
	f.Fuzz(func(t *testing.T, toListener, toDialer []byte) {
		onFake(t, func(t *testing.T, f *fake) {
			r := f.dialed.request(-1)
			f.forge(1, toListener)
			f.forge(0, toDialer)
			require.LessOrEqual(t, f.conns(), len(toListener)/len(frame(1, openStep)))

			var dialed *ep.Link
			if r.wait(t.Context(), 0) {
				dialed, _ = f.finish(t.Context(), r)
			}
			if dialed != nil {
				local, _ := dialed.Addrs()
				require.NotZero(t, local.Port())
			}
			f.close()
			for link := f.accept(); link != nil; link = f.accept() {
				abort(streamOf(link))
			}
			require.Zero(t, f.reserved.Load())
			require.Empty(t, f.gate.clients.hosts)
			if dialed != nil {
				abort(streamOf(dialed))
			}
			require.Zero(t, f.budget.Buffered.Used())
		})
	})
}
