package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/fabricnet/fabricnet"
)

// A Listener is the server's side of one trial, whose end closes every
// connection that was accepted.
type Listener struct {
	net.Listener
	Size int // is the workload's

	address string // is a port, or the path of a Unix socket
	dir     string // holds a Unix socket
	conns   closerSet
	serving sync.WaitGroup
}

func (l *Listener) listen(ctx context.Context, cfg fabricnet.Config, via Transport, host string) (err error) {
	switch via {
	case ViaFabric:
		l.Listener, err = (&fabricnet.ListenConfig{Config: cfg}).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	case ViaTCP:
		l.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	case ViaUnix:
		if l.dir, err = os.MkdirTemp("", "fabricnet"); err == nil {
			l.address = filepath.Join(l.dir, "bench")
			l.Listener, err = new(net.ListenConfig).Listen(ctx, "unix", l.address)
		}
		return err
	default:
		err = fmt.Errorf("no transport %q", via)
	}
	if err == nil {
		l.address = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	}
	return err
}

// Accept returns a connection that is closed with the trial at the latest.
func (l *Listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		l.conns.add(c)
	}
	return c, err
}

// Release closes c before the trial ends, and forgets it.
func (l *Listener) Release(c net.Conn) { l.conns.release(c) }

func (l *Listener) stop() error {
	if l.Listener != nil {
		_ = l.Close() // A server that failed has closed the listener already.
	}
	l.conns.close()
	l.serving.Wait()
	return os.RemoveAll(l.dir)
}

// Each returns a Workload.Server that gives each connection a goroutine, and
// closes the connection when handle returns.
func Each(handle func(c net.Conn, size int)) func(*Listener) {
	return func(l *Listener) {
		defer l.Close()
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			l.serving.Go(func() {
				defer l.Release(c)
				handle(c, l.Size)
			})
		}
	}
}
