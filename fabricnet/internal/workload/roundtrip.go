package workload

import (
	"io"
	"net"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// RoundTrips returns a workload that times round trips of size bytes on one connection.
func RoundTrips(name, about string, size int) bench.Workload {
	return bench.Workload{Name: name, About: about, Size: size, Unit: bench.Latency, Server: bench.Each(Echo), Client: roundTripsOn(1)}
}

func roundTripsOn(conns int) func(*bench.Session) (bench.Sample, error) {
	return func(s *bench.Session) (bench.Sample, error) {
		ops := make([]bench.Op, conns)
		for i := range ops {
			c, err := s.Dial()
			if err != nil {
				return bench.Sample{}, err
			}
			ops[i] = RoundTrip(c, s.Size)
		}
		return s.Time(bench.Repeat(ops...))
	}
}

// RoundTrip returns an operation that sends a message and reads it back.
func RoundTrip(c net.Conn, size int) bench.Op {
	buf := Payload(size)
	return func() error {
		if _, err := c.Write(buf); err != nil {
			return err
		}
		_, err := io.ReadFull(c, buf)
		return err
	}
}

// Echo sends each message back until the connection ends.
func Echo(c net.Conn, size int) {
	buf := make([]byte, size)
	for Reply(c, buf) == nil {
	}
}

// Reply reads one message that fills buf, and sends it back.
func Reply(c net.Conn, buf []byte) error {
	if _, err := io.ReadFull(c, buf); err != nil {
		return err
	}
	_, err := c.Write(buf)
	return err
}
