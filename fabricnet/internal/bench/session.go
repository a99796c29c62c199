package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet"
)

// A session is the client's side of one trial.
type session struct {
	spec
	ctx      context.Context
	config   fabricnet.Config
	provider string // that every fabricnet connection must take, once known
	address  string
	conns    connSet
}

// dial returns a connection that is closed with the session at the latest.
func (s *session) dial() (c net.Conn, err error) {
	switch s.Transport {
	case viaFabric:
		c, err = (&fabricnet.Dialer{Config: s.config}).DialContext(s.ctx, "tcp", s.address)
	case viaTCP:
		c, err = new(net.Dialer).DialContext(s.ctx, "tcp", s.address)
	case viaUnix:
		c, err = new(net.Dialer).DialContext(s.ctx, "unix", s.address)
	}
	if err != nil {
		return nil, err
	}
	s.conns.add(c)
	if info, ok := fabricnet.InfoOf(c); ok && s.provider != "" && info.Provider != s.provider {
		return nil, fmt.Errorf("a connection took %s, and the first took %s %v: name one in --providers",
			info.Provider, s.provider, skips(info, nil))
	}
	return c, nil
}

// dialAhead opens n connections for a client that dials on demand, and so
// might still be connecting after the warm-up. The client calls dial for them.
func (s *session) dialAhead(n int) (dial func() (net.Conn, error), err error) {
	ready := make(chan net.Conn, n)
	for range n {
		c, err := s.dial()
		if err != nil {
			return nil, err
		}
		ready <- c
	}
	return func() (net.Conn, error) {
		select {
		case c := <-ready:
			return c, nil
		default:
			return s.dial()
		}
	}, nil
}

// A connSet closes a trial's connections together, which ends blocked calls
// without the cost of deadlines in the timed loops.
type connSet struct {
	mu     sync.Mutex
	conns  []io.Closer
	closed bool
}

func (s *connSet) add(c io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = c.Close()
		return
	}
	s.conns = append(s.conns, c)
}

// release closes c and forgets it, so that a trial of many short connections
// does not grow the heap. Those are found near the end.
func (s *connSet) release(c io.Closer) {
	_ = c.Close() // The set may have closed it already.
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, held := range slices.Backward(s.conns) {
		if held == c {
			s.conns = slices.Delete(s.conns, i, i+1)
			return
		}
	}
}

func (s *connSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A client is added after its connection, and must end before it.
	for _, c := range slices.Backward(s.conns) {
		_ = c.Close() // Some workloads close their own.
	}
	s.conns, s.closed = nil, true
}
