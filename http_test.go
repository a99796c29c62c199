package fabricnet_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A site is an HTTP server, with a client, on the provider under test.
type site struct {
	url       string
	server    *http.Server
	transport *http.Transport
	dials     atomic.Int64
}

// serveHTTP serves h on ln until the test ends. The protocol is "http",
// "https" or "h2".
func serveHTTP(t *testing.T, ln net.Listener, protocol string, h http.HandlerFunc) *site {
	s := &site{url: "http://" + ln.Addr().String(), server: &http.Server{Handler: h}}
	s.transport = &http.Transport{
		ForceAttemptHTTP2: protocol == "h2",
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			s.dials.Add(1)
			c, err := (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, network, address)
			if err == nil {
				assert.Equal(t, testenv.Provider(), infoOf(t, c).Provider)
			}
			return c, err
		},
	}
	serve := s.server.Serve
	if protocol != "http" {
		s.url = "https://" + ln.Addr().String()
		s.transport.TLSClientConfig, s.server.TLSConfig = tlsConfigs(t)
		serve = func(ln net.Listener) error { return s.server.ServeTLS(ln, "", "") }
	}
	served := make(chan error, 1)
	go func() { served <- serve(ln) }()
	t.Cleanup(func() {
		s.transport.CloseIdleConnections()
		s.server.Close()
		assert.ErrorIs(t, <-served, http.ErrServerClosed)
	})
	return s
}

// post sends body and returns the reply's. Any goroutine may call it.
func (s *site) post(t *testing.T, body []byte) string {
	t.Helper()
	client := http.Client{Transport: s.transport, Timeout: patience}
	resp, err := client.Post(s.url, "application/octet-stream", bytes.NewReader(body))
	if !assert.NoError(t, err) {
		return ""
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	return string(reply)
}

func echoBody(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.NoError(t, r.Context().Err())
		_, err = w.Write(body)
		assert.NoError(t, err)
	}
}

// The server interrupts a Read with a deadline after each request. If that
// error is not a timeout, it cancels all later requests on the connection.
func TestHTTPKeepsConnectionAlive(t *testing.T) {
	for _, protocol := range []string{"http", "https"} {
		t.Run(protocol, func(t *testing.T) {
			s := serveHTTP(t, testenv.Listen(t), protocol, echoBody(t))
			s.transport.MaxConnsPerHost = 1
			for i := range 100 {
				body := fmt.Sprint("request ", i)
				require.Equal(t, body, s.post(t, []byte(body)))
			}
			assert.EqualValues(t, 1, s.dials.Load())
		})
	}
}

func TestHTTPReverseProxy(t *testing.T) {
	for name, host := range map[string]string{"IPv4": testenv.Host(), "IPv6": host6()} {
		t.Run(name, func(t *testing.T) {
			back := serveHTTP(t, testenv.Listen(t), "http", func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Header.Get("X-Forwarded-For"))
			})
			target, err := url.Parse(back.url)
			require.NoError(t, err)
			proxy := httputil.NewSingleHostReverseProxy(target)
			proxy.Transport = back.transport

			ln, err := listen(t, testenv.Config(), "tcp", net.JoinHostPort(host, "0"))
			require.NoError(t, err)
			front := serveHTTP(t, ln, "http", proxy.ServeHTTP)
			front.transport.MaxConnsPerHost, back.transport.MaxConnsPerHost = 1, 1
			for range 100 {
				require.Equal(t, host, front.post(t, nil))
			}
			assert.EqualValues(t, 1, front.dials.Load())
			assert.EqualValues(t, 1, back.dials.Load())
		})
	}
}

func TestHTTPHijack(t *testing.T) {
	for _, protocol := range []string{"http", "https"} {
		t.Run(protocol, func(t *testing.T) {
			hijacked := make(chan net.Conn, 1)
			s := serveHTTP(t, testenv.Listen(t), protocol, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Connection", "Upgrade")
				w.Header().Set("Upgrade", "raw")
				w.WriteHeader(http.StatusSwitchingProtocols)
				c, _, err := http.NewResponseController(w).Hijack()
				assert.NoError(t, err)
				hijacked <- c
			})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url, nil)
			require.NoError(t, err)
			req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"raw"}}
			resp, err := s.transport.RoundTrip(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)

			c := <-hijacked
			require.NotNil(t, c)
			defer c.Close()
			exchange(t, c, resp.Body.(io.ReadWriter))
		})
	}
}

func TestHTTPShutdownFinishesRequests(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	ln := testenv.Listen(t)
	s := serveHTTP(t, ln, "http", func(w http.ResponseWriter, r *http.Request) {
		close(entered)
		<-release
		echoBody(t)(w, r)
	})
	s.server.RegisterOnShutdown(func() { close(release) })

	shutdown := make(chan error, 1)
	go func() {
		<-entered
		shutdown <- s.server.Shutdown(t.Context())
	}()
	body := randomBytes(1 << 20)
	require.True(t, string(body) == s.post(t, body), "the reply differs")
	require.NoError(t, <-shutdown)

	_, err := dial(t, testenv.Config(), "tcp", ln.Addr().String())
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestHTTPHandlerSeesClientLeave(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	left := make(chan error, 1)
	s := serveHTTP(t, testenv.Listen(t), "http", func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		wait, stop := context.WithTimeout(r.Context(), patience)
		defer stop()
		<-wait.Done()
		left <- wait.Err()
	})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	require.NoError(t, err)
	_, err = s.transport.RoundTrip(req)
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, <-left, context.Canceled)
}

func TestHTTP2MultiplexesOneConnection(t *testing.T) {
	s := serveHTTP(t, testenv.Listen(t), "h2", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "HTTP/2.0", r.Proto)
		echoBody(t)(w, r)
	})
	require.Equal(t, "first", s.post(t, []byte("first")))

	var wg sync.WaitGroup
	for i := range 32 {
		wg.Go(func() {
			body := randomBytes(i * 8000)
			assert.True(t, string(body) == s.post(t, body), "reply %d differs", i)
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, s.dials.Load())
}
