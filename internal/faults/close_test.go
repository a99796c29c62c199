//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestCloseDoesNotOvertakeData(t *testing.T) {
	t.Parallel()
	const firstWindow = 384 * kib
	for _, size := range []int{1, firstWindow - 1, firstWindow, firstWindow + 1, count(100, 4) * firstWindow} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			client, server := pair(t, testenv.Config())
			closed := background(func() error { return errors.Join(new(flow).write(client, size), client.Close()) })
			time.Sleep(100 * time.Millisecond) // The reader is late.
			assert.NoError(t, new(flow).finish(server, size))
			assert.NoError(t, <-closed)
		})
	}
}

// A slowReader pauses before each read.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(5 * time.Millisecond)
	return r.Reader.Read(p)
}

func TestWriteCloseExitLosesNothing(t *testing.T) {
	t.Parallel()
	t.Run("slow reader", func(t *testing.T) {
		size := count(16*mib, 2*mib) + 1
		p := startPeer(t, script{Role: leaving, Size: size})
		assert.NoError(t, new(flow).finish(slowReader{dial(t, p.addr)}, size))
		assert.Zero(t, p.wait(t))
	})
	t.Run("reader starts after the exit", func(t *testing.T) {
		ln := testenv.Listen(t)
		p := startPeer(t, script{Role: leaving, Size: promisedWindow, Addr: ln.Addr().String(), Dials: 1})
		assert.Zero(t, p.wait(t))
		assert.NoError(t, new(flow).finish(accept(t, ln), promisedWindow))
	})
}

func TestHalfCloseNeverCutsAnEchoShort(t *testing.T) {
	addr := serve(t, testenv.Listen(t), echo)
	require.NoError(t, repeat(scaled(count(1000, 40), 40), scaled(16, 8), func(i int) error {
		return visit(addr, rand.N(1<<(i%20)))
	}))
}

func TestEchoByCopyEndsWhenItsClientHalfClosesAndExits(t *testing.T) {
	testenv.Once(t)
	t.Parallel()
	ln := testenv.Listen(t)
	p := startPeer(t, script{Role: halfClosing, Size: 500_000, Addr: ln.Addr().String(), Dials: 1})
	c := accept(t, ln)
	echoed := background(func() error {
		_, err := io.Copy(c, c)
		return err
	})
	require.Equal(t, "<nil>", p.readLine(t))
	time.Sleep(100 * time.Millisecond) // The echo fills the client's window, and the FIN arrives.
	p.kill(t)
	if err := await(t, echoed, patience()); err != nil { // A window that holds it all is no fault.
		require.Regexp(t, "broken pipe|connection reset", err)
	}
}

// Buffers that one connection frees go to the next, so a call that outlived
// Close would damage a neighbour's bytes.
func TestCloseRacingWithCallsHarmsNoOtherConnection(t *testing.T) {
	checkLeaks(t)
	addr := serve(t, testenv.Listen(t), echo)
	require.NoError(t, repeat(scaled(count(400, 32), 32), 8, func(i int) error {
		if i%4 == 0 {
			return visit(addr, 200*kib)
		}
		c, err := tryDial(testenv.Config(), addr)
		if err != nil {
			return err
		}
		out, in := flow{seed: i}, flow{seed: i}
		written := background(func() error { return out.write(c, 1<<30) })
		if err := in.read(c, rand.N(100*kib)); err != nil {
			return err
		}
		read := background(func() error { return in.drain(c) })
		closed := background(c.Close)
		first, second := c.Close(), <-closed
		if errors.Is(first, net.ErrClosed) == errors.Is(second, net.ErrClosed) {
			return fmt.Errorf("exactly one Close should win: %w", errors.Join(first, second))
		}
		for _, err := range []error{<-written, <-read} {
			if !errors.Is(err, net.ErrClosed) {
				return fmt.Errorf("a call beside Close: %w", err)
			}
		}
		return nil
	}))
}

func TestCloseWithUnreadDataDeliversThenResets(t *testing.T) {
	needFabric(t) // A kernel drops what it has not sent yet.
	t.Parallel()
	client, server := pair(t, testenv.Config())
	require.NoError(t, new(flow).write(client, 2))
	require.NoError(t, new(flow).read(server, 1))
	require.NoError(t, new(flow).write(server, promisedWindow))
	require.NoError(t, server.Close())

	var in flow
	require.ErrorIs(t, in.drain(client), syscall.ECONNRESET)
	assert.Equal(t, promisedWindow, in.done)
}
