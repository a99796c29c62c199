//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A tunnel is a pair of forwards with the provider under test between them.
type tunnel struct {
	entry, exit *process
	address     string // of the entry
}

func newTunnel(t *testing.T, target string, flags ...string) tunnel {
	t.Helper()
	needProvider(t)
	exit := cli(t, append([]string{"forward", "--from-fabric", testenv.Addr(), target}, flags...)...)
	entry := cli(t, append([]string{"forward", "--to-fabric", "127.0.0.1:0", exit.listening()}, flags...)...)
	return tunnel{entry, exit, entry.listening()}
}

// connect returns both ends of a working connection through the tunnel to ln.
func (tun tunnel) connect(t *testing.T, ln net.Listener) (client, server duplex) {
	t.Helper()
	client, server = dialTCP(t, tun.address), accept(t, ln)
	send(t, client, server, "ping")
	send(t, server, client, "pong")
	return client, server
}

func curl(t *testing.T, args ...string) *process {
	t.Helper()
	return program(t, "curl", append([]string{"--disable", "--silent", "--show-error", "--fail", "--noproxy", "*"}, args...)...)
}

func TestForwardPassesEachEnding(t *testing.T) {
	ln := listenTCP(t)
	tun := newTunnel(t, ln.Addr().String())
	for name, ending := range map[string]func(t *testing.T, near, far duplex){
		"half-close": func(t *testing.T, near, far duplex) {
			require.NoError(t, near.CloseWrite())
			expectEOF(t, far)
			send(t, far, near, "late reply")
			require.NoError(t, far.Close())
			expectEOF(t, near)
		},
		"half-close against a flood": func(t *testing.T, near, far duplex) {
			data, sent := bulk(), make(chan error, 1)
			go func() {
				_, err := far.Write(data)
				sent <- errors.Join(err, far.CloseWrite())
			}()
			require.NoError(t, near.CloseWrite())
			expectEOF(t, far)
			got, err := io.ReadAll(near)
			require.NoError(t, errors.Join(err, <-sent))
			assert.True(t, bytes.Equal(data, got), "the data differs")
		},
		"reset": func(t *testing.T, near, far duplex) {
			reset(near)
			expectReset(t, far)
		},
	} {
		t.Run(name+" from the client", func(t *testing.T) {
			client, server := tun.connect(t, ln)
			ending(t, client, server)
		})
		t.Run(name+" from the server", func(t *testing.T) {
			client, server := tun.connect(t, ln)
			ending(t, server, client)
		})
	}
}

func TestForwardResetsItsClientWhenTheTargetIsDown(t *testing.T) {
	// The port of a connected socket refuses dials, and nobody else can take it.
	target := dialTCP(t, listenTCP(t).Addr().String()).LocalAddr().String()
	tun := newTunnel(t, target)
	c, err := net.Dial("tcp", tun.address)
	if err == nil {
		expectReset(t, bounded(t, c))
	} else {
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}
	tun.exit.await("connection refused")
}

func TestForwardDrainsOnSIGTERM(t *testing.T) {
	ln := listenTCP(t)
	tun := newTunnel(t, ln.Addr().String())
	client, server := tun.connect(t, ln)
	for _, p := range []*process{tun.entry, tun.exit} {
		require.NoError(t, p.Process.Signal(syscall.SIGTERM))
		p.await("draining")
	}
	again, err := net.Listen("tcp", tun.address)
	require.NoError(t, err, "a successor must be able to take the port")
	require.NoError(t, again.Close())

	send(t, client, server, "still here")
	send(t, server, client, "so am I")
	require.NoError(t, client.CloseWrite())
	expectEOF(t, server)
	require.NoError(t, server.Close())
	expectEOF(t, client)
	tun.entry.succeeds()
	tun.exit.succeeds()
}

// A slowListener's first Close takes a while. As in package net, later ones fail at once.
type slowListener struct {
	net.Listener
	closing chan struct{}
	began   atomic.Bool
	free    atomic.Bool
}

func (l *slowListener) Accept() (net.Conn, error) {
	<-l.closing
	return nil, net.ErrClosed
}

func (l *slowListener) Close() error {
	if l.began.Swap(true) {
		return net.ErrClosed
	}
	close(l.closing)
	time.Sleep(50 * time.Millisecond)
	l.free.Store(true)
	return nil
}

func TestForwardEndsOnlyOnceItsPortIsFree(t *testing.T) {
	logs, w := io.Pipe()
	defer log.SetOutput(log.Writer())
	log.SetOutput(w)
	ln := &slowListener{closing: make(chan struct{})}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		assert.NoError(t, forward(ctx, ln, 0, nil))
		assert.True(t, ln.free.Load(), "forward has returned too early")
	})
	awaitLine(t, bufio.NewReader(logs), "draining")
	assert.True(t, ln.free.Load(), "the log has promised the port too early")
}

func TestForwardResetsWhatOutlastsTheDrain(t *testing.T) {
	ln := listenTCP(t)
	tun := newTunnel(t, ln.Addr().String(), "--drain", "50ms")
	client, server := tun.connect(t, ln)
	require.NoError(t, tun.exit.Process.Signal(syscall.SIGTERM))
	expectReset(t, client)
	expectReset(t, server)
	_, stderr := tun.exit.exits(1)
	assert.Contains(t, stderr, "reset 1 still open after 50ms")
}

func TestForwardCarriesCurl(t *testing.T) {
	data := bulk()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); assert.NoError(t, err) {
			_, _ = w.Write(body)
		}
	}))
	t.Cleanup(web.Close)
	p := curl(t, "--data-binary", "@-", "http://"+newTunnel(t, web.Listener.Addr().String()).address)
	p.Stdin = bytes.NewReader(data)
	assert.True(t, bytes.Equal(data, []byte(p.succeeds())), "the reply differs")
}

func TestForwardCarriesRedis(t *testing.T) {
	skipIfShort(t)
	const requests = 2000
	// Redis cannot pick a port. An open connection keeps this one from being
	// given to anybody else, yet lets Redis listen on it.
	ln := listenTCP(t)
	dialTCP(t, ln.Addr().String())
	accept(t, ln)
	require.NoError(t, ln.Close())
	_, port, _ := net.SplitHostPort(ln.Addr().String())
	redis := program(t, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir())
	redis.Stdout = nil
	logs, err := redis.StdoutPipe()
	require.NoError(t, err)
	redis.start()
	awaitLine(t, bufio.NewReader(logs), "Ready to accept connections")

	tun := newTunnel(t, ln.Addr().String())
	host, port, _ := net.SplitHostPort(tun.address)
	stdout := program(t, "redis-benchmark", "-h", host, "-p", port, "--csv",
		"-c", "20", "-n", strconv.Itoa(requests), "-d", "4096", "-t", "set,get,incr").succeeds()
	assert.Regexp(t, `(?s)"SET","\d.*"GET","\d.*"INCR","\d`, stdout)

	// Every INCR arrived, and none arrived twice.
	c := dialTCP(t, tun.address)
	_, err = io.WriteString(c, "GET counter:__rand_int__\r\nQUIT\r\n")
	require.NoError(t, err)
	reply, err := io.ReadAll(c)
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("$4\r\n%d\r\n+OK\r\n", requests), string(reply))
}

func TestOnePortServesCurlAndVerbsAtOnce(t *testing.T) {
	if !testenv.OnVerbs() {
		t.Skip("needs verbs")
	}
	needProvider(t)
	// Neither request is answered until the other has arrived.
	meet := make(chan string)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var other string
		select {
		case other = <-meet:
			meet <- r.URL.Path
		case meet <- r.URL.Path:
			other = <-meet
		case <-t.Context().Done():
		}
		_, _ = io.WriteString(w, "met "+other)
	}))
	t.Cleanup(web.Close)
	address := cli(t, "forward", "--providers", testenv.Provider()+",kernel",
		"--from-fabric", testenv.Addr(), web.Listener.Addr().String()).listening()

	plain, fabric := curl(t, "http://"+address+"/curl").start(), cli(t, "cat", address)
	fabric.Stdin = strings.NewReader("GET /verbs HTTP/1.0\r\n\r\n")
	assert.Contains(t, fabric.succeeds(), "met /curl")
	assert.Equal(t, "met /verbs", plain.succeeds())
}

// A TLS server answers a client's close with an alert, which finds nobody there.
func TestForwardLogsNoOrdinaryClose(t *testing.T) {
	t.Parallel()
	ln := listenTCP(t)
	tun := newTunnel(t, ln.Addr().String())
	for i := range 20 {
		first, second := tun.connect(t, ln)
		if i%2 == 1 {
			first, second = second, first
		}
		require.NoError(t, first.Close())
		expectEOF(t, second)
		_, err := second.Write([]byte("goodbye"))
		require.NoError(t, errors.Join(err, second.Close()))
	}
	for _, p := range []*process{tun.entry, tun.exit} {
		require.NoError(t, p.Process.Signal(syscall.SIGTERM))
		_, stderr := p.exits(0)
		assert.NotRegexp(t, "broke|reset|not connected", stderr)
	}
}
