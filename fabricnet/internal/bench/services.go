package bench

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	echoService  = "echo"
	onceService  = "once"
	sinkService  = "sink"
	httpService  = "http"
	yamuxService = "yamux"
	grpcService  = "grpc"
	mixedService = "mixed"
	holdService  = "hold"

	scanService     = "scan"
	drainService    = "drain"
	grpcSinkService = "grpc-sink"
)

// services serve a listener until it is closed. They leave errors to the
// client, which sees the connection end.
var services = map[string]func(*trialServer, spec){
	echoService:  each(echo),
	onceService:  each(echoOnce),
	sinkService:  each(sink),
	httpService:  serveHTTP,
	yamuxService: each(echoStreams),
	grpcService:  serveGRPC,
	mixedService: each(echoOrSink),
	holdService:  hold,

	scanService:     each(scan),
	drainService:    each(drain),
	grpcSinkService: serveGRPCSink,
}

func each(handle func(net.Conn, spec)) func(*trialServer, spec) {
	return func(t *trialServer, sp spec) {
		acceptAll(t, func(c net.Conn) {
			defer t.conns.release(c)
			handle(c, sp)
		})
	}
}

func acceptAll(ln net.Listener, handle func(net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer ln.Close()
	for {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		handlers.Go(func() { handle(c) })
	}
}

func echo(c net.Conn, sp spec) {
	buf := make([]byte, sp.Size)
	for answer(c, buf, sp.Deadlines) == nil {
	}
}

// echoOnce lets the server close first. TIME_WAIT then holds its one port,
// and not one of the client's for each connection.
func echoOnce(c net.Conn, sp spec) { _ = answer(c, make([]byte, sp.Size), false) }

func answer(c net.Conn, buf []byte, deadline bool) error {
	if deadline {
		if err := c.SetDeadline(time.Now().Add(stallLimit)); err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(c, buf); err != nil {
		return err
	}
	_, err := c.Write(buf)
	return err
}

// endMark is the last byte of a stream, and appears nowhere else in it.
const endMark = 0xff

// sink discards streams, and answers the end of each with its length.
func sink(c net.Conn, sp spec) {
	buf := make([]byte, min(max(sp.Size, 64<<10), 1<<20))
	var total uint64
	for {
		n, err := io.ReadAtLeast(c, buf, 1)
		if err != nil {
			return
		}
		total += uint64(n)
		if buf[n-1] == endMark {
			if err := binary.Write(c, binary.BigEndian, total); err != nil {
				return
			}
			total = 0
		}
	}
}

// The first byte on a connection to mixedService says what it is for.
const (
	wantEcho = iota
	wantSink
)

// echoOrSink serves both from one listener, since only connections to the same
// listener can share an endpoint.
func echoOrSink(c net.Conn, sp spec) {
	var want [1]byte
	if _, err := io.ReadFull(c, want[:]); err != nil {
		return
	}
	if want[0] == wantSink {
		sink(c, spec{Size: bulkSize})
	} else {
		echo(c, sp)
	}
}

// hold answers one message on each connection and leaves it open, with no
// goroutine or buffer of its own.
func hold(t *trialServer, sp spec) {
	defer t.Close()
	buf := make([]byte, sp.Size)
	for {
		c, err := t.Accept()
		if err != nil {
			return
		}
		if answer(c, buf, false) != nil {
			t.conns.release(c)
		}
	}
}

func serveHTTP(ln *trialServer, sp spec) {
	body := payload(sp.Size)
	_ = http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(body)
	}))
}

func echoStreams(c net.Conn, sp spec) {
	if mux, err := yamux.Server(c, yamuxConfig()); err == nil {
		acceptAll(mux, func(stream net.Conn) {
			defer stream.Close()
			echo(stream, sp)
		})
	}
}

func yamuxConfig() *yamux.Config {
	cfg := yamux.DefaultConfig()
	cfg.LogOutput = io.Discard
	return cfg
}

// payload writes to every page. Untouched ones would all be the kernel's one
// zero page, which is unfairly quick to copy from.
func payload(size int) []byte {
	p := make([]byte, size)
	for i := range p {
		p[i] = byte(i % endMark)
	}
	return p
}
