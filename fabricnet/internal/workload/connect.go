package workload

import (
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// connects returns a workload in which each of several goroutines connects up to limit times.
func connects(name, about string, goroutines, limit int) bench.Workload {
	return bench.Workload{
		Name: name, About: about, Size: 1, Unit: bench.Rate, Server: bench.Each(EchoOnce),
		Client: func(s *bench.Session) (bench.Sample, error) {
			return s.Time(bench.RepeatUpTo(limit, slices.Repeat([]bench.Op{Connect(s)}, goroutines)...))
		},
	}
}

// Connect returns an operation that dials, makes a round trip and closes. The operation
// lets the server close first, so that TIME_WAIT holds none of the client's ports.
func Connect(s *bench.Session) bench.Op {
	return func() error {
		c, err := s.Dial()
		if err != nil {
			return err
		}
		defer s.Release(c)
		if err := RoundTrip(c, s.Size)(); err != nil {
			return err
		}
		if _, err := c.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // EOF is bare.
			return fmt.Errorf("want EOF after the reply, got %w", err)
		}
		return nil
	}
}

// EchoOnce is the server's side of Connect.
func EchoOnce(c net.Conn, size int) { _ = Reply(c, make([]byte, size)) }
