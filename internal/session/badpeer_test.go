package session

import (
	"encoding/binary"
	"io"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These build frames from docs/protocol.md, and so pin the wire format too.
const (
	openStep    = "\x01\x00\x00\x00"
	welcomeStep = "\x02\x01\x01\x04" // It gives the port 1025.
	confirmStep = "\x03\x00\x00\x00"
	hangUp      = ""
	// hello is a stream's frame with the first window, FIN and five bytes.
	hello = "\x01\x00\x00\x00" + "\x00\x00\x06\x00\x00\x00\x00\x00" + "hello"
)

func frame(link uint32, body string) []byte {
	b := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, link), uint32(len(body)))
	return append(b, body...)
}

// forge gives one end a message from its peer. The dialer has sent one so far, and the listener none.
func (f *fake) forge(end int, frames ...[]byte) {
	header := []byte{0, 11, 11, 0, byte(end), 0, 0, 0, 6, 0, 0, 0}
	f.raw[end].Forge(append(header, slices.Concat(frames...)...))
	synctest.Wait()
}

func (f *fake) err(end int) error {
	e := f.endpoints[end]
	e.Shard().Lock()
	defer e.Shard().Unlock()
	return e.Err()
}

func TestListenerUnderstandsWireVersionTwo(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		f.forge(1, frame(1, openStep), frame(2, openStep), frame(1, hangUp), frame(2, confirmStep), frame(2, hello))
		got, err := io.ReadAll(streamOf(f.accept()))
		require.NoError(t, err)
		require.Equal(t, "hello", string(got))
		require.Nil(t, f.accept())
		require.Equal(t, 1, f.conns())
	})
}

func TestDialerUnderstandsWireVersionTwo(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		first, second := f.dialed.request(-1), f.dialed.request(-1)
		f.forge(0, frame(1, welcomeStep), frame(2, "\x02\x0a\x00\x00"))
		link, err := first.finish(t.Context(), f.Attach)
		require.NoError(t, err)
		local, _ := link.Addrs()
		require.Equal(t, "192.0.2.1:1025", local.String())
		_, err = second.finish(t.Context(), f.Attach)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.ErrorContains(t, err, "MaxConnsPerHost")
	})
}

func TestBrokenStepCostsOnlyItsLink(t *testing.T) {
	for name, body := range map[string]string{
		"data before the confirmation": hello,
		"a second request":             openStep,
		"an answer from the dialer":    welcomeStep,
		"an unknown step":              "\x09\x00\x00\x00",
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
		e.Shard().Lock()
		for range 2 * wire.MaxSteps {
			e.SendStep(1, wire.Step{Kind: wire.StepAnswer, Verdict: wire.RefusedBacklog})
		}
		e.Shard().Unlock()
		f.forge(1, frame(2, openStep))
		require.ErrorContains(t, f.err(1), "does not take the answers")
	})
}

// Whatever frames either end gets, nothing panics, and all that they made the
// listener hold is given back with the endpoint.
func FuzzSteps(f *testing.F) {
	f.Add(slices.Concat(frame(1, openStep), frame(1, confirmStep), frame(1, hello), frame(1, hangUp)), frame(1, welcomeStep))
	f.Add(slices.Concat(frame(1<<32-1, openStep), frame(0, openStep)), slices.Concat(frame(1, welcomeStep), frame(1, welcomeStep)))
	f.Add(slices.Concat(frame(3, openStep), frame(3, hello)), slices.Concat(frame(1, "\x02\x05\x00\x00"), frame(7, openStep)))
	f.Fuzz(func(t *testing.T, toListener, toDialer []byte) {
		onFake(t, func(t *testing.T, f *fake) {
			r := f.dialed.request(-1)
			f.forge(1, toListener)
			f.forge(0, toDialer)
			require.LessOrEqual(t, f.conns(), len(toListener)/len(frame(1, openStep)))

			var dialed *ep.Link
			if r.wait(t.Context(), 0) {
				dialed, _ = r.finish(t.Context(), f.Attach)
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
		})
	})
}
