package fabricnet_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// nameServer returns a resolver that gives every name the IPv4 address, from a
// server that it reaches by TCP.
func nameServer(t *testing.T, ip string) *net.Resolver {
	ln := listenTCP(t)
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			go answerQuery(c, netip.MustParseAddr(ip))
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", ln.Addr().String())
	}}
}

// answerQuery leaves it to the resolver to report what goes wrong.
func answerQuery(c net.Conn, ip netip.Addr) {
	defer c.Close()
	var size [2]byte
	_, _ = io.ReadFull(c, size[:])
	query := make([]byte, int(size[0])<<8|int(size[1]))
	_, _ = io.ReadFull(c, query)
	var m dnsmessage.Message
	if m.Unpack(query) != nil {
		return
	}
	m.Response, m.Authoritative = true, true
	if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
		header := dnsmessage.ResourceHeader{Name: q.Name, Type: q.Type, Class: q.Class}
		m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}}}
	}
	reply, _ := m.Pack()
	_, _ = c.Write(append([]byte{byte(len(reply) >> 8), byte(len(reply))}, reply...))
}

func TestReplacedDefaultResolverIsUsed(t *testing.T) {
	if !rerun(t, "env") {
		return
	}
	ln := testenv.Listen(t)
	net.DefaultResolver = nameServer(t, testenv.Host())
	for _, network := range []string{"tcp", "tcp4"} {
		c, err := dial(t, testenv.Config(), network, at("service.test.", ln))
		require.NoError(t, err)
		assert.Equal(t, ln.Addr(), c.RemoteAddr())
	}
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// traced returns the events of a dial, with the port left out.
func traced(t *testing.T, dial dialFunc, address string) (events []string) {
	var mu sync.Mutex
	note := func(words ...any) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, fmt.Sprintln(words...))
	}
	_, port, _ := net.SplitHostPort(address)
	place := func(addr string) string {
		if host, p, _ := net.SplitHostPort(addr); p == port {
			return host
		}
		return addr
	}
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		DNSStart:     func(info httptrace.DNSStartInfo) { note("lookup", info.Host) },
		DNSDone:      func(info httptrace.DNSDoneInfo) { note("found", info.Addrs, info.Err) },
		ConnectStart: func(network, addr string) { note("start", network, place(addr)) },
		ConnectDone: func(network, addr string, err error) {
			_, isOp := errors.AsType[*net.OpError](err)
			note("done", network, place(addr), err != nil, isOp)
		},
	})
	if c, err := dial(ctx, "tcp", address); err == nil {
		require.NoError(t, c.Close())
	}
	return events
}

func TestTraceOfADialIsThatOfPackageNet(t *testing.T) {
	resolver := nameServer(t, testenv.Host())
	plain, err := net.Listen("tcp", testenv.Addr())
	require.NoError(t, err)
	defer plain.Close()
	fabric := testenv.Listen(t)
	theirs := (&net.Dialer{Resolver: resolver}).DialContext
	ours := func(providers ...string) dialFunc {
		return (&fabricnet.Dialer{Config: on(providers...), Resolver: resolver}).DialContext
	}

	want := traced(t, theirs, at("service.test.", plain))
	require.Len(t, want, 4)
	assert.Equal(t, want, traced(t, ours(testenv.Provider()), at("service.test.", fabric)))
	assert.Equal(t, want, traced(t, ours("shm", "kernel"), at("service.test.", plain)), "after a fallback")

	require.NoError(t, errors.Join(plain.Close(), fabric.Close()))
	assert.Equal(t, traced(t, theirs, plain.Addr().String()), traced(t, ours(testenv.Provider()), fabric.Addr().String()))
}

func TestDialGetsPastASilentIPv6Address(t *testing.T) {
	if testenv.Provider() != "tcp" {
		t.Skip("only the tcp provider waits for a socket that says nothing")
	}
	ln := testenv.Listen(t)
	silent, err := net.Listen("tcp6", at("::1", ln))
	require.NoError(t, err)
	defer silent.Close()

	// With a deadline, each address would get a share of it anyway.
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(wire.HandshakeTimeout/2, cancel).Stop()
	c, err := (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, "tcp", at("::", ln))
	require.NoError(t, err)
	assert.Equal(t, ln.Addr(), c.RemoteAddr())
	require.NoError(t, c.Close())
}
