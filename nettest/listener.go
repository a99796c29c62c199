package nettest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

func (s Suite) testListener(t *testing.T) {
	run := func(name string, f func(*testing.T, net.Listener)) {
		t.Run(name, func(t *testing.T) { f(t, s.listen(t)) })
	}

	run("AddressesMatchAndOutliveClose", func(t *testing.T, ln net.Listener) {
		client, server := s.dial(t, ln), accept(t, ln)
		listening, dialing := tcpAddr(t, ln.Addr()), tcpAddr(t, client.LocalAddr())
		check := func() {
			t.Helper()
			checkAddr(t, "the listener's Addr", ln.Addr(), listening)
			checkAddr(t, "the client's LocalAddr", client.LocalAddr(), dialing)
			checkAddr(t, "the client's RemoteAddr", client.RemoteAddr(), listening)
			checkAddr(t, "the server's LocalAddr", server.LocalAddr(), listening)
			checkAddr(t, "the server's RemoteAddr", server.RemoteAddr(), dialing)
		}
		check()
		must(t, errors.Join(client.Close(), server.Close(), ln.Close()))
		check()
	})

	run("ClientFinishesBeforeAccept", func(t *testing.T, ln net.Listener) {
		client := s.dial(t, ln)
		must(t, write(client, payload(0, 1000)))
		must(t, client.Close())
		server := accept(t, ln)
		checkAddr(t, "RemoteAddr", server.RemoteAddr(), tcpAddr(t, client.LocalAddr()))
		must(t, expectAll(server, payload(0, 1000)))
	})

	run("ServerSpeaksFirst", func(t *testing.T, ln net.Listener) {
		client := s.dial(t, ln)
		checkCarries(t, accept(t, ln), client)
	})

	run("ConcurrentDialsStayApart", func(t *testing.T, ln net.Listener) {
		var clients []call
		for range 16 {
			clients = append(clients, start(func() error {
				c, err := s.Dial(t.Context(), "tcp", ln.Addr().String())
				if err != nil {
					return err
				}
				defer c.Close()
				got, err := io.ReadAll(c)
				if err == nil && string(got) != c.LocalAddr().String() {
					err = fmt.Errorf("%v got the message for %q", c.LocalAddr(), got)
				}
				return err
			}))
		}
		for range clients {
			c := accept(t, ln)
			must(t, write(c, []byte(c.RemoteAddr().String())))
			must(t, c.CloseWrite())
		}
		for _, c := range clients {
			must(t, c.wait(t))
		}
	})

	run("DeadlineWakesAccept", func(t *testing.T, ln net.Listener) {
		d, ok := ln.(interface{ SetDeadline(time.Time) error })
		if !ok {
			t.Fatalf("%T lacks SetDeadline", ln)
		}
		acceptor := blocked(t, func() error { return acceptError(ln) })
		must(t, d.SetDeadline(time.Now().Add(moment)))
		checkTimeout(t, acceptor.wait(t), "accept")

		client := s.dial(t, ln)
		checkTimeout(t, acceptError(ln), "accept")
		must(t, d.SetDeadline(time.Time{}))
		checkCarries(t, client, accept(t, ln))

		must(t, ln.Close())
		if err := d.SetDeadline(past); !errors.Is(err, net.ErrClosed) {
			t.Errorf("SetDeadline after Close returned %v, want net.ErrClosed", err)
		}
	})

	run("CloseEndsEveryAccept", func(t *testing.T, ln net.Listener) {
		acceptors := []call{blocked(t, func() error { return acceptError(ln) })}
		for range 7 {
			acceptors = append(acceptors, start(func() error { return acceptError(ln) }))
		}
		time.Sleep(moment)
		must(t, ln.Close())
		for _, a := range acceptors {
			checkOpError(t, a.wait(t), "accept", net.ErrClosed)
		}
		checkOpError(t, acceptError(ln), "accept", net.ErrClosed)
		checkOpError(t, ln.Close(), "close", net.ErrClosed)
	})

	run("CloseSparesAcceptedConns", func(t *testing.T, ln net.Listener) {
		client, server := s.dial(t, ln), accept(t, ln)
		must(t, ln.Close())
		checkCarries(t, client, server)
		checkCarries(t, server, client)
	})

	run("CloseResetsWaitingConns", func(t *testing.T, ln net.Listener) {
		client := s.dial(t, ln)
		must(t, ln.Close())
		checkOpError(t, readByte(client), "read", syscall.ECONNRESET)
	})

	run("CloseFreesThePort", func(t *testing.T, ln net.Listener) {
		checkCarries(t, s.dial(t, ln), accept(t, ln))
		must(t, ln.Close())
		checkOpError(t, s.dialError(t.Context(), ln), "dial", syscall.ECONNREFUSED)

		again, err := s.Listen("tcp", ln.Addr().String())
		must(t, err)
		own(t, again)
		checkCarries(t, s.dial(t, again), accept(t, again))
	})

	run("BusyPortIsRefused", func(t *testing.T, ln net.Listener) {
		second, err := s.Listen("tcp", ln.Addr().String())
		if err == nil {
			second.Close()
		}
		checkOpError(t, err, "listen", syscall.EADDRINUSE)
		checkCarries(t, s.dial(t, ln), accept(t, ln))
	})

	run("DialHonorsItsContext", func(t *testing.T, ln net.Listener) {
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		checkOpError(t, s.dialError(canceled, ln), "dial", context.Canceled)

		expired, cancel := context.WithDeadline(t.Context(), past)
		defer cancel()
		err := s.dialError(expired, ln)
		checkOpError(t, err, "dial", context.DeadlineExceeded)
		if e, ok := errors.AsType[net.Error](err); ok && !e.Timeout() {
			t.Errorf("%q: Timeout is false", err)
		}
	})
}

func (s Suite) dialError(ctx context.Context, ln net.Listener) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c, err := s.Dial(ctx, "tcp", ln.Addr().String())
	if err == nil {
		c.Close()
	}
	return err
}

func acceptError(ln net.Listener) error {
	c, err := ln.Accept()
	if err == nil {
		c.Close()
	}
	return err
}

// tcpAddr checks that a is a complete *net.TCPAddr, and returns its text.
func tcpAddr(t *testing.T, a net.Addr) string {
	t.Helper()
	tcp, ok := a.(*net.TCPAddr)
	if !ok || tcp == nil || tcp.IP == nil || tcp.IP.IsUnspecified() || tcp.Port == 0 {
		t.Fatalf("got the %T %v, want a *net.TCPAddr with a host and a port", a, a)
	}
	return tcp.String()
}

func checkAddr(t *testing.T, what string, a net.Addr, want string) {
	t.Helper()
	if got := tcpAddr(t, a); got != want {
		t.Errorf("%s is %s, want %s", what, got, want)
	}
}
