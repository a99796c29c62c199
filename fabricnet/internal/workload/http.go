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
		Name: name, About: about, Size: size, Unit: bench.Rate, Server: serveHTTP,
		Client: func(s *bench.Session) (bench.Sample, error) { return timeHTTP(s, clients) },
	}
}

func serveHTTP(ln *bench.Listener) {
	body := Payload(ln.Size)
	_ = http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(body)
	}))
}

func timeHTTP(s *bench.Session, clients int) (bench.Sample, error) {
	dial, err := dialAhead(s, clients)
	if err != nil {
		return bench.Sample{}, err
	}
	client := &http.Client{Transport: &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial() },
		MaxConnsPerHost:     clients,
		MaxIdleConnsPerHost: clients,
	}}
	get := func() error {
		resp, err := client.Get("http://bench.invalid/") // The session knows where to dial.
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		n, err := io.Copy(io.Discard, resp.Body)
		if err == nil && n != int64(s.Size) {
			err = fmt.Errorf("got %s with %d bytes, not %d", resp.Status, n, s.Size)
		}
		return err
	}
	return s.Time(bench.Repeat(slices.Repeat([]bench.Op{get}, clients)...))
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
