//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about bytes that Write has taken, which must arrive whatever
// becomes of their sender.

// An ending is what a sender does between its last Write and its end.
type ending int

const (
	byClose ending = iota
	byCloseWrite
	byRacingCloses // The sender exits when the first of two returns.
	byExit
	byKill
)

func (e ending) String() string {
	return [...]string{"Close", "CloseWrite", "racing Closes", "exit", "kill"}[e]
}

// apply is the sender's last call on c.
func (e ending) apply(c *fabricnet.Conn) error {
	switch e {
	case byClose:
		return c.Close()
	case byCloseWrite:
		return c.CloseWrite()
	case byRacingCloses:
		var err error
		select {
		case err = <-background(c.Close):
		case err = <-background(c.Close):
		}
		if !errors.Is(err, net.ErrClosed) {
			return err
		}
	}
	return nil
}

// tally says how a stream ended, in words that a peer can print.
func tally(n int, err error) string {
	if errors.Is(err, syscall.ECONNRESET) {
		err = syscall.ECONNRESET
	}
	return fmt.Sprintf("%d bytes, then %v", n, err)
}

// tallies returns what the reader of size bytes may see. Without a FIN, a
// libfabric provider may not know that it has them all.
func (e ending) tallies(size int) []string {
	if (e == byExit || e == byKill) && !onShm() && !onKernel() {
		return []string{tally(size, io.EOF), tally(size, syscall.ECONNRESET)}
	}
	return []string{tally(size, io.EOF)}
}

// readTally reads the zero flow to its end.
func readTally(c net.Conn) string {
	var in flow
	err := in.drain(c)
	return tally(in.done, err)
}

// requireEnded waits for a leaving peer, none of whose calls may have failed.
func requireEnded(t *testing.T, sender *peer, e ending) {
	t.Helper()
	if status := sender.wait(t); e == byKill {
		require.Equal(t, syscall.SIGKILL, status.Signal())
	} else {
		require.Zero(t, status)
	}
}

// requireTallies expects a tallying peer to get all that a leaving one has written.
func requireTallies(t *testing.T, receiver *peer, sender script) {
	t.Helper()
	for i := range sender.Dials {
		require.Contains(t, sender.Ending.tallies(sender.Size), receiver.readLine(t), "connection %d", i)
	}
}

func TestLastWritesOutliveTheirSender(t *testing.T) {
	t.Parallel()
	const line = 60
	for _, s := range []script{
		{Size: 10 * line, Piece: line, Ending: byExit, Dials: 1},
		{Size: 10 * line, Piece: line, Ending: byKill},
		{Size: 64 * kib, Ending: byKill, Dials: 1},
		{Size: 64 * kib, Ending: byCloseWrite, Dials: 1},
		{Size: 64 * kib, Ending: byRacingCloses, Dials: 1},
		{Size: mib, Ending: byExit},
	} {
		t.Run(fmt.Sprintf("%d bytes and %v", s.Size, s.Ending), func(t *testing.T) {
			s.Role = leaving
			var sender *peer
			var c net.Conn
			if s.Dials > 0 {
				ln := testenv.Listen(t)
				s.Addr = ln.Addr().String()
				sender, c = startPeer(t, s), accept(t, ln)
			} else {
				sender = startPeer(t, s)
				c = dial(t, sender.addr)
			}
			assert.Contains(t, s.Ending.tallies(s.Size), readTally(c))
			requireEnded(t, sender, s.Ending)
		})
	}
}

func TestSenderEndsWhileItsReceiverIsStopped(t *testing.T) {
	t.Parallel()
	many := scaled(count(300, 30), 2)
	for _, s := range []script{
		{Dials: 1, Size: 20_000, Ending: byClose},
		{Dials: 1, Size: 20_000, Piece: 100, Ending: byKill},
		{Dials: many, Size: 600, Ending: byClose},
		{Dials: many, Size: 600, Ending: byExit},
	} {
		t.Run(fmt.Sprintf("%d times %d bytes and %v", s.Dials, s.Size, s.Ending), func(t *testing.T) {
			receiver := startPeer(t, script{Role: tallying})
			s.Role, s.Addr, s.Cued = leaving, receiver.addr, true
			sender := startPeer(t, s)
			receiver.pause(t)
			sender.cue(t)
			requireEnded(t, sender, s.Ending)
			receiver.resume(t)
			requireTallies(t, receiver, s)
		})
	}
}

// takesABurst reports whether a stopped receiver's host takes 60 kB on each of
// 300 connections. The control socket of a libfabric endpoint fills before that.
func takesABurst() bool { return onShm() || onKernel() }

func TestBurstToAStoppedReceiverOutlivesItsSender(t *testing.T) {
	t.Parallel()
	receiver := startPeer(t, script{Role: tallying})
	for _, e := range []ending{byClose, byExit} {
		t.Logf("the sender ends by %v", e)
		s := script{Role: leaving, Addr: receiver.addr, Dials: scaled(count(300, 30), 2), Size: 60_000, Ending: e, Cued: true}
		sender := startPeer(t, s)
		receiver.pause(t)
		sender.cue(t)
		if takesABurst() {
			requireEnded(t, sender, e)
			receiver.resume(t)
		} else {
			time.Sleep(stretch(200 * time.Millisecond))
			receiver.resume(t)
			requireEnded(t, sender, e)
		}
		requireTallies(t, receiver, s)
	}
}

// Even a lane that takes no more data must have room for every connection's end.
func TestCloseNeverWaitsForAStoppedReceiver(t *testing.T) {
	t.Parallel()
	receiver := startPeer(t, script{Role: tallying})
	conns := dialMany(t, receiver.addr, scaled(count(300, 30), 2))
	receiver.pause(t)

	flows := make([]flow, len(conns))
	for i, c := range conns {
		if !takesABurst() {
			require.NoError(t, c.SetWriteDeadline(time.Now().Add(stretch(200*time.Millisecond))))
		}
		err := flows[i].write(c, 60_000)
		if !takesABurst() && errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		require.NoError(t, err, "connection %d", i)
	}
	for i, c := range conns {
		require.NoError(t, await(t, background(c.Close), stretch(time.Second)), "connection %d", i)
	}

	receiver.resume(t)
	want, got := make(map[string]int), make(map[string]int)
	for _, out := range flows {
		want[tally(out.done, io.EOF)]++
		got[receiver.readLine(t)]++
	}
	assert.Equal(t, want, got)
}

func TestSenderEndsDuringAPartition(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Role: tallying})
	s := script{Role: leaving, Addr: far.addr, Dials: 1, Size: 100_000, Cued: true}
	if onKernel() {
		s.WriteBuffer = 2 * s.Size // A socket's buffer starts smaller, and grows only with acknowledgements.
	}
	sender := startPeer(t, s)
	far.cut()
	sender.cue(t)
	requireEnded(t, sender, byClose)
	far.mend()
	requireTallies(t, far.peer, s)
}

// A transcript collects what several goroutines write.
type transcript struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (r *transcript) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.buf.Write(p)
}

func (r *transcript) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.buf.String()
}

func TestExitOfAnIdlePeerIsNoFault(t *testing.T) {
	needFabric(t) // A kernel's resets are not counted.
	t.Parallel()
	if !isolate(t) {
		return
	}
	var warnings transcript
	cfg := testenv.Config()
	cfg.Logger = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg})
	client, server := startPeer(t, script{Addr: ln.Addr().String(), Dials: 1}), startPeer(t, script{})
	conns := []*fabricnet.Conn{accept(t, ln), dialWith(t, cfg, server.addr)}
	require.NoError(t, exchangeOnAll(conns, kib))
	time.Sleep(stretch(100 * time.Millisecond)) // The last acknowledgements arrive.

	client.kill(t)
	server.kill(t)
	for _, c := range conns {
		assert.Contains(t, byKill.tallies(0), readTally(c))
	}
	time.Sleep(stretch(100 * time.Millisecond)) // Warnings come from a goroutine of their own.
	assert.Empty(t, warnings.String())
	assert.Zero(t, fabricnet.ReadMetrics().Resets["peer"])
	eventually(t, stretch(2*time.Second), func() error {
		want := int64(len(conns))
		if onShm() { // It gives EOF, so nothing has broken.
			want = 0
		}
		if resets := fabricnet.ReadMetrics().Resets; resets["exit"] != want {
			return fmt.Errorf("the resets are %v, want %d exits", resets, want)
		}
		return nil
	})
}
