package main

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"syscall"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const replySize = 1 << 10

func httpWorkloads() []bench.Workload {
	return []bench.Workload{
		crowdOfClients(),
		tlsRequests("https", "net/http with TLS, 12 clients", 12, false),
		tlsRequests("http2", "HTTP/2 with TLS, 12 callers on one connection", 12, true),
	}
}

func crowdOfClients() bench.Workload {
	w := workload.HTTP("http-3000", "net/http, 3,000 clients, 1 KiB replies", 3000, replySize)
	client := w.Client
	w.Client = func(s *bench.Session) (bench.Sample, error) {
		sample, err := client(s)
		if errors.Is(err, syscall.EMFILE) {
			err = bench.Shortfall("3,000 connections must fit under 'ulimit -n'")
		}
		return sample, err
	}
	return w
}

// certificates borrows package httptest's, which only a server that has started shows.
var certificates = sync.OnceValue(func() []tls.Certificate {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return server.TLS.Certificates
})

func serveTLS(ln *bench.Listener) {
	server := &http.Server{
		Handler: workload.Handler(ln.Size), TLSConfig: &tls.Config{Certificates: certificates()},
		ErrorLog: log.New(io.Discard, "", 0), // It would list each connection that the end of a trial cuts.
	}
	_ = server.ServeTLS(ln, "", "")
}

func tlsRequests(name, about string, callers int, http2 bool) bench.Workload {
	return bench.Workload{
		Name: name, About: about, Size: replySize, Unit: bench.Rate, Server: serveTLS,
		Client: func(s *bench.Session) (bench.Sample, error) {
			conns := callers
			if http2 {
				conns = 1
			}
			transport, err := workload.Transport(s, conns)
			if err != nil {
				return bench.Sample{}, err
			}
			transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true} //nolint:gosec // The server is the benchmark's own.
			transport.Protocols = new(http.Protocols)
			transport.Protocols.SetHTTP1(!http2)
			transport.Protocols.SetHTTP2(http2)
			return s.Time(bench.Repeat(slices.Repeat([]bench.Op{workload.Get(transport, "https", s.Size)}, callers)...))
		},
	}
}
