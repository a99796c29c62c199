package fabricnet_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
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
	testenv.Once(t)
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

func TestDialerBindsLocalAddr(t *testing.T) {
	ln := testenv.Listen(t)
	from := secondHost()
	if testenv.OnVerbs() { // The guest's second device cannot dial its first.
		from = testenv.Host()
	}
	// A listener finds a port that is free in the provider's own port space.
	spare, err := listen(t, testenv.Config(), "tcp", net.JoinHostPort(from, "0"))
	require.NoError(t, err)
	require.NoError(t, spare.Close())

	for _, port := range []int{spare.Addr().(*net.TCPAddr).Port, 0} {
		local := &net.TCPAddr{IP: net.ParseIP(from), Port: port}
		client, err := (&fabricnet.Dialer{Config: testenv.Config(), LocalAddr: local}).Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		defer client.Close()
		server := testenv.Accept(t, ln)
		exchange(t, client, server)

		got := server.RemoteAddr().(*net.TCPAddr)
		assert.Equal(t, client.LocalAddr().String(), got.String())
		assert.Equal(t, from, got.IP.String())
		if port != 0 {
			assert.Equal(t, port, got.Port)
		}
	}
}

func TestLocalAddrIsTakenAsInPackageNet(t *testing.T) {
	ln, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		testenv.Missing(t, "the host has no IPv6 loopback: %v", err)
	}
	defer ln.Close()
	for port, connects := range map[int]bool{0: true, 70000: false, -1: false} {
		local := &net.TCPAddr{IP: net.IPv6loopback, Port: port}
		for _, dial := range []func(string, string) (net.Conn, error){
			(&net.Dialer{LocalAddr: local}).Dial,
			(&fabricnet.Dialer{Config: on("kernel"), LocalAddr: local}).Dial,
		} {
			c, err := dial("tcp", at("", ln))
			require.Equal(t, connects, err == nil, "from %v: %v", local, err)
			if connects {
				require.NoError(t, c.Close())
			}
		}
	}
}

func TestDialerUsesItsResolver(t *testing.T) {
	d := fabricnet.Dialer{Config: testenv.Config(), Resolver: &net.Resolver{
		PreferGo: true,
		Dial:     func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("our resolver") },
	}}
	_, err := d.Dial("tcp", "host.example.test:80")
	var dns *net.DNSError
	require.ErrorAs(t, err, &dns)
	assert.Contains(t, dns.Err, "our resolver")
}

func TestDialFailsAsInPackageNet(t *testing.T) {
	if !isolated(t) {
		return
	}
	needProvider(t)
	closed := net.JoinHostPort(testenv.Host(), "1")
	for name, tt := range map[string]struct {
		address string
		dialer  net.Dialer
	}{
		"no address":           {},
		"closed port":          {address: closed},
		"no route":             {address: "203.0.113.1:1"},
		"past deadline":        {closed, net.Dialer{Deadline: time.Unix(1, 0)}},
		"negative timeout":     {closed, net.Dialer{Timeout: -1}},
		"foreign local":        {closed, net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("203.0.113.1")}}},
		"local of wrong IP":    {closed, net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv6loopback}}},
		"local of wrong proto": {closed, net.Dialer{LocalAddr: &net.UDPAddr{}}},
	} {
		t.Run(name, func(t *testing.T) {
			d := tt.dialer
			_, want := d.Dial("tcp", tt.address)
			_, got := (&fabricnet.Dialer{Config: testenv.Config(), Deadline: d.Deadline, Timeout: d.Timeout, LocalAddr: d.LocalAddr}).
				Dial("tcp", tt.address)
			assert.Equal(t, shape(t, want), shape(t, got), "%v", got)
			if d.Deadline.IsZero() && d.LocalAddr == nil {
				_, got = fabricnet.DialTimeout("tcp", tt.address, d.Timeout)
				assert.Equal(t, shape(t, want), shape(t, got), "DialTimeout: %v", got)
			}
		})
	}
}

// A bubble has a clock and channels of its own, which the goroutines of a fabric do not share.
func TestDialInASynctestBubbleWorksOrSaysWhyNot(t *testing.T) {
	onFabric, plain := testenv.Listen(t), listenTCP(t)
	synctest.Test(t, func(t *testing.T) {
		_, err := dial(t, testenv.Config(), "tcp", onFabric.Addr().String())
		require.ErrorIs(t, err, fabricnet.ErrUnavailable)
		require.ErrorContains(t, err, "testing/synctest")
		_, err = listen(t, testenv.Config(), "tcp", testenv.Addr())
		require.ErrorContains(t, err, "testing/synctest")
		require.ErrorContains(t, fabricnet.Providers(t.Context())[0].Err, "testing/synctest")

		c, err := dial(t, on("shm", "verbs", "kernel"), "tcp", plain.Addr().String())
		require.NoError(t, err)
		exchange(t, c, accept(t, plain))
		useDefaults(t)
		ln, err := listen(t, fabricnet.Config{}, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		c, err = dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
		require.NoError(t, err)
		exchange(t, c, accept(t, ln))
	})
	client := testenv.Dial(t, onFabric.Addr().String()) // The bubble has spoilt nothing.
	exchange(t, client, accept(t, onFabric))
}

func TestRouteIsTheOneThatADialTakes(t *testing.T) {
	ln := testenv.Listen(t)
	d := fabricnet.Dialer{Config: on("cxi", testenv.Provider())}
	route, err := d.Route(t.Context(), "tcp", ln.Addr().String())
	require.NoError(t, err)
	c, err := dial(t, d.Config, "tcp", ln.Addr().String())
	require.NoError(t, err)
	taken := infoOf(t, c)
	taken.Shared = false // Only the listener can tell.
	assert.Equal(t, fabricnet.Route{Remote: netip.MustParseAddrPort(ln.Addr().String()), Info: taken}, route)

	d.Providers = []string{"verbs"}
	route, err = d.Route(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	assert.Empty(t, route.Provider)
	require.Len(t, route.Skipped, 1)
	assert.Contains(t, route.Skipped[0].Reason, "loopback")
}

// The providers tcp and kernel both use the TCP port. A fleet moves from one to the other
// while its dialers list both.

var bothOrders = []fabricnet.Config{on("tcp", "kernel"), on("kernel", "tcp")}

func needTCPProvider(t *testing.T) {
	t.Helper()
	if testenv.Provider() != "tcp" {
		t.Skip("it is about the provider tcp")
	}
	needProvider(t)
}

func TestListenerCannotAskForTwoProvidersOnTheTCPPort(t *testing.T) {
	for both, cfg := range map[string]fabricnet.Config{
		"tcp and kernel":  on("tcp", "kernel"),
		"sockets and tcp": on("sockets", "verbs", "tcp"),
	} {
		_, err := listen(t, cfg, "tcp", "127.0.0.1:0")
		assert.ErrorContains(t, err, both+" in Config.Providers both need the TCP port")
	}
}

func TestFleetMovesFromTCPToKernelByItsEnvironment(t *testing.T) {
	needTCPProvider(t)
	steps := []struct{ list, serves string }{
		{"verbs,tcp", "tcp"},
		{"verbs,tcp,kernel", "tcp"},
		{"verbs,kernel,tcp", "kernel"},
		{"verbs,kernel", "kernel"},
	}
	for s, server := range steps {
		t.Setenv("FABRICNET_PROVIDERS", server.list)
		ln, err := listen(t, fabricnet.Config{}, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.Equal(t, []string{server.serves}, ln.(*fabricnet.Listener).Info().Providers)
		go http.Serve(ln, http.HandlerFunc(sayHello)) //nolint:errcheck // It ends with the listener.

		// During a step, its processes meet those of the step before.
		for _, client := range steps[max(s-1, 0):min(s+2, len(steps))] {
			t.Setenv("FABRICNET_PROVIDERS", client.list)
			c, err := dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
			require.NoError(t, err, "%q to %q", client.list, server.list)
			assert.Equal(t, server.serves, infoOf(t, c).Provider, "%q to %q", client.list, server.list)
			requireHello(t, c)
		}
	}
}

func requireHello(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := c.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	require.NoError(t, err)
	var reply strings.Builder
	_, err = c.(*fabricnet.Conn).WriteTo(&reply)
	require.NoError(t, err)
	require.Regexp(t, `(?s)^HTTP/1.0 200 .*hello$`, reply.String())
}

func TestDialerWithTCPAndKernelReachesAServerThatSaysNothing(t *testing.T) {
	needTCPProvider(t)
	for _, cfg := range bothOrders {
		ln := listenTCP(t)
		d := fabricnet.Dialer{Config: cfg, FallbackDelay: 50 * time.Millisecond, Timeout: patience}
		c, err := d.Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		require.Equal(t, "kernel", infoOf(t, c).Provider)
		server := accept(t, ln)
		for server.RemoteAddr().String() != c.LocalAddr().String() { // The provider tcp has tried first.
			server = accept(t, ln)
		}
		exchange(t, c, server)
		require.NoError(t, c.Close())

		// That silence says nothing of a listener on tcp, which kernel would connect to in vain.
		c, err = dial(t, cfg, "tcp", testenv.Listen(t).Addr().String())
		require.NoError(t, err)
		assert.Equal(t, "tcp", infoOf(t, c).Provider)
	}
}

func TestDialerWithTCPAndKernelDoesNotWaitOnAnHTTPServer(t *testing.T) {
	needTCPProvider(t)
	server := httptest.NewServer(http.HandlerFunc(sayHello))
	defer server.Close()
	for _, cfg := range bothOrders {
		d := fabricnet.Dialer{Config: cfg, FallbackDelay: -1, Timeout: 5 * time.Second} // Only an answer ends the first attempt.
		c, err := d.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		requireHello(t, c)
		require.NoError(t, c.Close())
	}
}

func TestRefusalOnTCPIsNotRetriedOnKernel(t *testing.T) {
	needTCPProvider(t)
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: on("tcp"), MaxConns: 1})
	testenv.Dial(t, ln.Addr().String())
	for _, cfg := range bothOrders {
		_, err := dial(t, cfg, "tcp", ln.Addr().String())
		assert.ErrorContains(t, err, "MaxConns", "kernel would have connected, and carried nothing")
	}
}
