package ofilane_test

import (
	"errors"
	"flag"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/stream"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	goleak.VerifyTestMain(m)
}

// pump moves everything until nothing is left to move, and no time passes.
func pump(parties ...party) {
	for moved, rounds := 1, 0; moved > 0; rounds++ {
		if rounds > 100_000 {
			panic("the ends never fall silent")
		}
		synctest.Wait()
		moved = 0
		for _, p := range parties {
			moved += p.Deliver(math.MaxInt, false) + p.Complete(math.MaxInt)
		}
	}
}

// pumpFor pumps while d passes, in n steps.
func pumpFor(d time.Duration, n int, parties ...party) {
	for range n {
		pump(parties...)
		time.Sleep(d / time.Duration(n))
	}
	pump(parties...)
}

// hangUp also ends the endpoints, which would otherwise wait for messages that nobody delivers.
func hangUp(parties ...party) {
	for _, p := range parties {
		_ = p.s.SetLinger(0)
		p.s.Abandon()
		p.shard.Lock()
		p.end.End(ep.ErrHungUp)
		p.shard.FlushAndUnlock()
	}
}

// text is what every writer writes, over and over. Its length is a prime, so
// that no slip by a buffer's size goes unnoticed.
var text = func() []byte {
	const period = 65521
	b := make([]byte, period+2<<20)
	for i := range b {
		n := i % period
		b[i] = byte(n ^ n>>8*31)
	}
	return b
}()

func textAt(offset, n int) []byte { return text[offset%65521:][:n] }

// An actor makes a party's blocking calls, in the order that they are asked for.
type actor struct {
	party
	writes, reads chan int
	calls         sync.WaitGroup

	written, read     int
	writeErr, readErr error
	damaged           bool
}

const (
	closeWrite = -1
	closeBoth  = -2
)

func act(p party) *actor {
	a := &actor{party: p, writes: make(chan int, 4096), reads: make(chan int, 4096)}
	a.calls.Go(func() {
		for size := range a.writes {
			a.write(size)
		}
	})
	a.calls.Go(func() {
		for size := range a.reads {
			a.readSome(size)
		}
		for a.readErr == nil {
			a.readSome(200 << 10)
		}
	})
	return a
}

func (a *actor) write(size int) {
	switch {
	case size == closeWrite:
		_ = a.s.CloseWrite()
	case size == closeBoth:
		_ = a.s.Close()
	case a.writeErr == nil:
		n, err := a.s.Write(textAt(a.written, size))
		if a.written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			a.writeErr = err
		}
	}
}

func (a *actor) readSome(size int) {
	if a.readErr != nil {
		return
	}
	buf := make([]byte, size)
	n, err := a.s.Read(buf)
	a.damaged = a.damaged || string(buf[:n]) != string(textAt(a.read, n))
	if a.read += n; !errors.Is(err, os.ErrDeadlineExceeded) {
		a.readErr = err
	}
}

var kinds = []kind{{}, {kernelSockets: true}, {adapter: true}, {adapter: true, sendsArrive: true, hidesErrors: true}}

var sizes = rapid.OneOf(rapid.IntRange(1, 200), rapid.IntRange(1900, 2200), rapid.IntRange(1, 70<<10), rapid.IntRange(1, 1<<20))

// The fabric delays deliveries and completions, reorders completions, refuses
// sends and is slow to register memory. Whatever the order, each byte that Write took must arrive,
// then EOF, and that must need none of the transport's slow timers.
func TestStreamsSurviveAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, runModel) })
}

func runModel(t *rapid.T) {
	limit := rapid.SampledFrom([]int64{128 << 10, 1 << 20, 1 << 30}).Draw(t, "memory")
	f, done := newFakeOf(rapid.SampledFrom([]int{0, 128}).Draw(t, "inject"), rapid.SampledFrom(kinds).Draw(t, "kind"))
	defer done()
	f.budget.SetLimit(limit)
	f.SlowRegistration = rapid.Bool().Draw(t, "slowRegistration")
	x, y := connect(t, f, stream.Config{
		Spin:        rapid.SampledFrom([]time.Duration{-1, 0}).Draw(t, "spin"),
		ReadBuffer:  rapid.SampledFrom([]int{1, 0}).Draw(t, "readBuffer"),
		WriteBuffer: rapid.SampledFrom([]int{1, 0}).Draw(t, "writeBuffer"),
	})
	actors := [2]*actor{act(x), act(y)}
	finish := sync.OnceFunc(func() {
		for _, a := range actors {
			a.Refuse(0)
			_, _ = a.s.SetReadDeadline(time.Time{}), a.s.SetWriteDeadline(time.Time{})
			close(a.writes)
			close(a.reads)
		}
	})
	defer func() {
		finish()
		hangUp(x, y)
		actors[0].calls.Wait()
		actors[1].calls.Wait()
	}()

	pick := func(t *rapid.T) *actor { return actors[rapid.IntRange(0, 1).Draw(t, "end")] }
	few := func(t *rapid.T) int { return rapid.IntRange(1, 20).Draw(t, "n") }
	t.Repeat(map[string]func(*rapid.T){
		"write": func(t *rapid.T) { pick(t).writes <- sizes.Draw(t, "size") },
		"burst": func(t *rapid.T) {
			a, size := pick(t), rapid.IntRange(1, 300).Draw(t, "size")
			for range few(t) {
				a.writes <- size
			}
		},
		"read":     func(t *rapid.T) { pick(t).reads <- sizes.Draw(t, "size") },
		"deliver":  func(t *rapid.T) { pick(t).Deliver(few(t), rapid.Bool().Draw(t, "reversed")) },
		"complete": func(t *rapid.T) { pick(t).Complete(few(t)) },
		"refuse":   func(t *rapid.T) { pick(t).Refuse(few(t)) },
		"starve":   func(t *rapid.T) { f.budget.SetLimit(rapid.SampledFrom([]int64{0, limit}).Draw(t, "limit")) },
		"pump":     func(*rapid.T) { pump(x, y) },
		"pause":    func(t *rapid.T) { time.Sleep(rapid.SampledFrom([]time.Duration{1e5, 5e6, 6e8}).Draw(t, "for")) },
		"timeout": func(t *rapid.T) {
			s := pick(t).s
			_, _ = s.SetReadDeadline(time.Unix(1, 0)), s.SetWriteDeadline(time.Unix(1, 0))
			synctest.Wait()
			_, _ = s.SetReadDeadline(time.Time{}), s.SetWriteDeadline(time.Time{})
		},
		"": func(t *rapid.T) {
			synctest.Wait()
			require.Empty(t, f.Faults())
		},
	})

	a, b := actors[0], actors[1]
	closes := rapid.Bool().Draw(t, "closes")
	if a.writes <- closeWrite; closes {
		a.writes <- closeBoth
	}
	b.writes <- closeWrite
	finish()
	finished := make(chan struct{})
	go func() { a.calls.Wait(); b.calls.Wait(); close(finished) }()
	pumpFor(200*time.Millisecond, 50, x, y)
	select {
	case <-finished:
	default:
		t.Fatalf("stalled: %+v and %+v", x.s.Stats(), y.s.Stats())
	}

	require.Empty(t, f.Faults())
	require.False(t, a.damaged || b.damaged, "wrong bytes")
	require.NoError(t, a.writeErr)
	require.Equal(t, a.written, b.read)
	if !closes {
		require.NoError(t, b.writeErr)
		require.Equal(t, b.written, a.read)
		require.Equal(t, [2]error{io.EOF, io.EOF}, [2]error{a.readErr, b.readErr})
		return
	}
	// Closing with data unread is a reset, which comes after every byte.
	require.True(t, errors.Is(b.readErr, io.EOF) || errors.Is(b.readErr, syscall.ECONNRESET), b.readErr)
	require.True(t, errors.Is(a.readErr, net.ErrClosed) || errors.Is(a.readErr, io.EOF) && a.read == b.written, a.readErr)
}
