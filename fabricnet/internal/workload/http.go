package workload

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// HTTP returns a workload in which keep-alive clients get replies of size bytes.
func HTTP(name, about string, clients, size int) bench.Workload {
	return bench.Workload{
		Name: name, About: about, Size: size, Unit: bench.Rate,
		Server: func(ln *bench.Listener) { _ = http.Serve(ln, Handler(ln.Size)) },
		Client: func(s *bench.Session) (bench.Sample, error) {
			transport, err := Transport(s, clients)
			if err != nil {
				return bench.Sample{}, err
			}
			return s.Time(bench.Repeat(slices.Repeat([]bench.Op{Get(transport, "http", s.Size)}, clients)...))
		},
	}
}

// Handler returns a handler that answers with size bytes.
func Handler(size int) http.HandlerFunc {
	body := Payload(size)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(body)
	}
}

// Transport returns one that has so many connections to the session's server.
func Transport(s *bench.Session, conns int) (*http.Transport, error) {
	dial, err := dialAhead(s, conns)
	return &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial() },
		MaxConnsPerHost:     conns,
		MaxIdleConnsPerHost: conns,
	}, err
}

// Get returns an operation that fetches a reply of size bytes.
func Get(transport *http.Transport, scheme string, size int) bench.Op {
	client, url := &http.Client{Transport: transport}, scheme+"://bench.invalid/" // The session knows where to dial.
	return func() error {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		n, err := io.Copy(io.Discard, resp.Body)
		if err == nil && n != int64(size) {
			err = fmt.Errorf("got %s with %d bytes, not %d", resp.Status, n, size)
		}
		return err
	}
}

// dialAhead opens n connections for a client that dials on demand, and so
// might still be connecting after the warm-up. The client calls dial for them.
func dialAhead(s *bench.Session, n int) (dial func() (net.Conn, error), err error) {
	ready := make(chan net.Conn, n)
	for range n {
		c, err := s.Dial()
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
			return s.Dial()
		}
	}, nil
}
