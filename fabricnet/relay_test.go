//go:build unix

package main

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The relay's blocked Write and its Read race for the socket's one error.
func TestRelayNeverTurnsAResetIntoEOF(t *testing.T) {
	skipIfShort(t)
	ln, data := listenTCP(t), bulk()
	for range 50 {
		client, a := dialTCP(t, ln.Addr().String()), accept(t, ln)
		server, b := dialTCP(t, ln.Addr().String()), accept(t, ln)
		watched := &halfCloseWatcher{duplex: a}
		var running sync.WaitGroup
		running.Go(func() { _, _ = client.Write(data) })
		running.Go(func() {
			_, _ = io.CopyN(io.Discard, server, 256<<10)
			reset(server)
		})
		require.Error(t, relay(t.Context(), watched, b))
		running.Wait()
		require.False(t, watched.halfClosed.Load())
	}
}

// The client's last byte draws a reset, which comes after the server's whole reply and its FIN.
func TestRelayPassesOnAWholeReplyThatAResetFollows(t *testing.T) {
	ln := listenTCP(t)
	client, a := dialTCP(t, ln.Addr().String()), accept(t, ln)
	server, b := dialTCP(t, ln.Addr().String()), accept(t, ln)
	_, err := server.Write([]byte("reply"))
	require.NoError(t, errors.Join(err, server.Close()))
	_, err = b.Write([]byte{1})
	require.NoError(t, err)

	relayed := make(chan error, 1)
	go func() { relayed <- relay(t.Context(), a, b) }()
	got, err := io.ReadAll(client)
	require.NoError(t, errors.Join(err, client.Close()))
	require.Equal(t, "reply", string(got))
	require.NoError(t, <-relayed)
}

func TestRelayPassesOnTheLastBytesOfAClientThatTakesNoAnswer(t *testing.T) {
	for name, answer := range map[string][]byte{"the shutdown fails": {1}, "a write fails": bulk()} {
		t.Run(name, func(t *testing.T) {
			ln := listenTCP(t)
			client, a := dialTCP(t, ln.Addr().String()), accept(t, ln)
			server, b := dialTCP(t, ln.Addr().String()), accept(t, ln)
			_, err := client.Write([]byte("QUIT"))
			require.NoError(t, errors.Join(err, client.Close()))

			var answering sync.WaitGroup
			defer answering.Wait()
			answering.Go(func() {
				_, _ = server.Write(answer) // The long one fails, as it would without a relay.
				_ = server.CloseWrite()
			})
			require.NoError(t, relay(t.Context(), &lateReader{a, make(chan struct{})}, b))
			got, err := io.ReadAll(server)
			require.NoError(t, err)
			require.Equal(t, "QUIT", string(got))
		})
	}
}

// The client uploads before it reads, so it and the relay wait for each other.
func TestRelayResetsAClientThatNeverTakesTheLastBytes(t *testing.T) {
	ln := listenTCP(t)
	client, a := dialTCP(t, ln.Addr().String()), accept(t, ln)
	server, b := dialTCP(t, ln.Addr().String()), accept(t, ln)
	_, err := server.Write([]byte("reply"))
	require.NoError(t, errors.Join(err, server.Close()))

	uploaded := make(chan error)
	go func() {
		var err error
		for data := bulk(); err == nil; {
			_, err = client.Write(data)
		}
		uploaded <- err
	}()
	require.ErrorIs(t, relay(t.Context(), fullConn{a, t.Context().Done()}, b), syscall.EPIPE)
	require.ErrorIs(t, <-uploaded, syscall.ECONNRESET)
}

// A fullConn takes no write until the test ends.
type fullConn struct {
	duplex
	ended <-chan struct{}
}

func (c fullConn) Write([]byte) (int, error) {
	<-c.ended
	return 0, net.ErrClosed
}

// A lateReader gives its bytes only after a write or a shutdown has failed.
type lateReader struct {
	duplex
	failed chan struct{}
}

func (r *lateReader) Read(p []byte) (int, error) {
	<-r.failed
	time.Sleep(10 * time.Millisecond) // By then the relay has seen that failure.
	return r.duplex.Read(p)
}

func (r *lateReader) Write(p []byte) (int, error) {
	n, err := r.duplex.Write(p)
	if err != nil {
		close(r.failed)
	}
	return n, err
}

func (r *lateReader) CloseWrite() error {
	defer close(r.failed)
	return r.duplex.CloseWrite()
}

// A spliceWatcher notes that io.Copy has given it the chance to splice.
type spliceWatcher struct {
	duplex
	asked atomic.Bool
}

func (w *spliceWatcher) ReadFrom(io.Reader) (int64, error) {
	w.asked.Store(true)
	return 0, nil
}

// A splice hides a reset only once in hundreds of tries.
func TestRelayDoesNotSpliceBetweenSockets(t *testing.T) {
	ln := listenTCP(t)
	client, a := dialTCP(t, ln.Addr().String()), accept(t, ln)
	server, b := dialTCP(t, ln.Addr().String()), accept(t, ln)
	require.NoError(t, errors.Join(client.Close(), server.Close()))
	watched := &spliceWatcher{duplex: a}
	require.NoError(t, relay(t.Context(), watched, b))
	require.False(t, watched.asked.Load())
}

type halfCloseWatcher struct {
	duplex
	halfClosed atomic.Bool
}

func (w *halfCloseWatcher) CloseWrite() error {
	w.halfClosed.Store(true)
	return w.duplex.CloseWrite()
}
