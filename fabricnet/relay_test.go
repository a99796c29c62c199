//go:build unix

package main

import (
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

type halfCloseWatcher struct {
	duplex
	halfClosed atomic.Bool
}

func (w *halfCloseWatcher) CloseWrite() error {
	w.halfClosed.Store(true)
	return w.duplex.CloseWrite()
}
