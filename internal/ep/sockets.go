package ep

import (
	"container/list"
	"context"
	"io"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// ServeSockets accepts sockets until ctx ends, and has answer take each through its handshake on
// a goroutine of its own. It then closes the socket, unless answer has kept it.
//
// No limit of the listener's counts a client that has yet to say what it wants, and each takes a
// descriptor. So beyond a limit the oldest of those is closed, and silent clients cannot shut out new ones.
// answer calls heard once its client has spoken. That reports false if the socket has been closed for that reason.
func ServeSockets[S io.Closer](ctx context.Context, backlog int, accept func() (S, error),
	answer func(ctx context.Context, socket S, heard func() bool) (kept bool),
) {
	silent := silentClients{limit: fd.HandshakeLimit(backlog)}
	for ctx.Err() == nil {
		socket, err := accept()
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(control.AcceptBackOff):
			}
			continue
		}
		heard := silent.add(socket)
		go func() {
			defer heard()
			if !answer(ctx, socket, heard) {
				_ = socket.Close() // The client has been told all that it will be.
			}
		}()
	}
}

type silentClients struct {
	limit int

	mu    sync.Mutex
	byAge list.List // An element loses its value when its socket is closed.
}

// add counts a socket until heard is called, which may be more than once.
func (c *silentClients) add(socket io.Closer) (heard func() bool) {
	var oldest io.Closer
	c.mu.Lock()
	place := c.byAge.PushBack(socket)
	if front := c.byAge.Front(); c.byAge.Len() > c.limit {
		oldest, front.Value = c.byAge.Remove(front).(io.Closer), nil
	}
	c.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close() // Its goroutine finds that out.
	}
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.byAge.Remove(place) != nil
	}
}
