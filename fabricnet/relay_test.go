//go:build unix

package main

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"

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
	<-relayed // The server's side can no longer be half-closed.
}

type halfCloseWatcher struct {
	duplex
	halfClosed atomic.Bool
}

func (w *halfCloseWatcher) CloseWrite() error {
	w.halfClosed.Store(true)
	return w.duplex.CloseWrite()
}
