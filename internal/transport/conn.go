// Package transport is the seam between the API and the providers. Packages kernel
// and fabric implement it, and no package above them knows which of the two it has.
package transport

import (
	"io"
	"net"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// A Conn is a provider's byte stream. Its methods do what those of fabricnet.Conn
// do, but leave it to [Label.Wrap] to put the addresses in their errors.
type Conn interface {
	Label() *Label
	// Device names the adapter that the connection is on now, or was on last, if there is one.
	Device() string

	io.ReadWriteCloser
	ReadFunc(use func([]byte) int) (int, error)
	WriteFunc(size int, fill func([]byte) int) (int, error)
	WriteBuffers(*net.Buffers) (int64, error)
	CloseRead() error
	CloseWrite() error
	// Abandon is Close without any wait, for a connection that its program has dropped.
	Abandon()

	Settings
	Copier

	// PeekConn returns a descriptor at which a connection pool can peek, to learn whether
	// the connection is quiet, has data or has ended.
	PeekConn() (syscall.RawConn, error)

	// Stats costs no system call. Status may.
	Stats() Stats
	Status() Status
}

// Settings are the options of a [net.TCPConn].
type Settings interface {
	SetLinger(sec int) error
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAlivePeriod(time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Stats and Status describe a connection. A socket fills in what it knows.
type (
	Stats  = stream.Stats
	Status = stream.Status
)

// A Label says what carries a connection, and between which addresses. It never changes.
type Label struct {
	Provider      string
	Shared        bool // The connection's endpoint may carry others too.
	Network       string
	Local, Remote *net.TCPAddr
}

// Wrap gives err the shape of package net's errors.
func (l *Label) Wrap(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // Only a bare EOF is the end of the stream.
		return err
	}
	return &net.OpError{Op: op, Net: l.Network, Source: l.Local, Addr: l.Remote, Err: netutil.Cause(err)}
}
