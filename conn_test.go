package fabricnet_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// Package net's types return EINVAL, or a zero value, where nothing is open.
func TestEveryMethodOfAZeroValueFailsWithoutPanic(t *testing.T) {
	for _, zero := range []any{new(fabricnet.Conn), (*fabricnet.Conn)(nil), new(fabricnet.Listener), (*fabricnet.Listener)(nil)} {
		for method, call := range reflect.ValueOf(zero).Methods() {
			var args, results []reflect.Value
			for in := range call.Type().Ins() {
				args = append(args, reflect.Zero(in))
			}
			require.NotPanics(t, func() { results = call.Call(args) }, "%T.%s", zero, method.Name)
			for _, result := range results {
				if result.Type() == reflect.TypeFor[error]() {
					err, _ := result.Interface().(error)
					require.ErrorIs(t, err, syscall.EINVAL, "%T.%s", zero, method.Name)
				} else {
					require.Zero(t, result.Interface(), "%T.%s", zero, method.Name)
				}
			}
		}
	}
}

// tcpOptions is what software asserts a connection to have.
type tcpOptions interface {
	SetLinger(int) error
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAlivePeriod(time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

func setAll(c tcpOptions) []error {
	return []error{
		c.SetLinger(-1), c.SetNoDelay(true), c.SetKeepAlive(true), c.SetKeepAlivePeriod(time.Minute),
		c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true}), c.SetReadBuffer(64 << 10), c.SetWriteBuffer(64 << 10),
	}
}

func TestOptionsWorkUntilClose(t *testing.T) {
	for _, pair := range []func(*testing.T) (a, b net.Conn){providerPair, kernelPair} {
		a, b := pair(t)
		require.NoError(t, errors.Join(append(setAll(a.(tcpOptions)), setAll(b.(tcpOptions))...)...))
		transfer(t, a, b, 1<<20)
		transfer(t, b, a, 1<<20)
		require.NoError(t, a.Close())
		for _, err := range setAll(a.(tcpOptions)) {
			require.ErrorIs(t, err, net.ErrClosed)
			assert.Equal(t, "set", err.(*net.OpError).Op) //nolint:errorlint // It is the outermost, as in package net.
		}
	}
	for _, err := range setAll(new(fabricnet.Conn)) {
		assert.Error(t, err)
	}
}

func TestReadBufferIsWhatAPeerCanWriteUnread(t *testing.T) {
	// With less than the least, programs that write before they read would deadlock, as they do not on TCP.
	const least = 384 << 10
	for set, size := range map[int]int{16 << 10: least, 1 << 20: 1 << 20, 8 << 20: 8 << 20} {
		client, server := fabricPair(t)
		require.NoError(t, server.SetReadBuffer(set))
		transfer(t, client, server, 4<<20) // That would have made the window grow.
		written := run(func() error {
			_, err := client.Write(make([]byte, 2*size))
			return err
		})
		require.Eventually(t, func() bool { return server.Stats().Unread > size*3/4 }, patience, time.Millisecond)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		require.ErrorIs(t, <-written, os.ErrDeadlineExceeded)
		assert.LessOrEqual(t, server.Stats().Unread, size)
		require.NoError(t, client.CloseWrite())
		_, err := io.Copy(io.Discard, server)
		require.NoError(t, err)
	}
}

func TestDeviceMeansNothingToOtherProviders(t *testing.T) {
	if testenv.OnVerbs() {
		t.Skip("verbs has devices")
	}
	t.Setenv("FABRICNET_DEVICE", "mlx5_0")
	client, server := testenv.Pair(t)
	exchange(t, client, server)
}

func TestDeviceIsTheOnlyOneUsed(t *testing.T) {
	peer := os.Getenv("RDMA_PEER_ADDR")
	if peer == "" || !testenv.OnVerbs() {
		t.Skip("needs the two devices of scripts/rdma-vm; make test-rdma runs this")
	}
	onDevice := func(name string) fabricnet.Config {
		cfg := testenv.Config()
		cfg.Device = name
		return cfg
	}
	ln, err := listen(t, onDevice(" RDMA1 "), "tcp4", ":0")
	require.NoError(t, err)
	for _, device := range []string{"rdma0", "rdma1"} {
		client, err := dial(t, onDevice(device), "tcp", at(peer, ln))
		require.NoError(t, err)
		server := accept(t, ln)
		exchange(t, client, server)
		assert.Equal(t, []string{device, "rdma1"}, []string{infoOf(t, client).Device, infoOf(t, server).Device})
	}
	named := fabricnet.Dialer{Config: onDevice("rdma0"), LocalAddr: &net.TCPAddr{Port: 5000}}
	client, err := named.Dial("tcp", at(peer, ln))
	require.NoError(t, err)
	assert.Equal(t, "rdma0", infoOf(t, client).Device)
	require.NoError(t, client.Close())
	_, err = dial(t, testenv.Config(), "tcp", at(testenv.Host(), ln))
	require.Error(t, err, "the listener serves another device")

	_, err = listen(t, onDevice("rdma1"), "tcp", testenv.Addr())
	require.ErrorContains(t, err, "not an address of the device rdma1")
	_, err = listen(t, onDevice("rdma7"), "tcp", testenv.Addr())
	require.ErrorIs(t, err, fabricnet.ErrUnavailable)
	require.ErrorContains(t, err, "choose from rdma0, rdma1")
}

// tlsConfigs returns a self-signed server, and a client that trusts it.
func tlsConfigs(t *testing.T) (client, server *tls.Config) {
	const name = "example.test"
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	cert := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, public, private)
	require.NoError(t, err)
	cert, err = x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	return &tls.Config{RootCAs: roots, ServerName: name},
		&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}

func tlsPair(t *testing.T) (client, server *tls.Conn) {
	clientConfig, serverConfig := tlsConfigs(t)
	c, s := testenv.Pair(t)
	client, server = tls.Client(c, clientConfig), tls.Server(s, serverConfig)
	done := make(chan error, 1)
	go func() { done <- server.HandshakeContext(t.Context()) }()
	require.NoError(t, client.HandshakeContext(t.Context()))
	require.NoError(t, <-done)
	return client, server
}

func TestTLSCarriesDataAndHalfClose(t *testing.T) {
	client, server := tlsPair(t)
	transfer(t, client, server, 2<<20)
	require.NoError(t, client.CloseWrite())
	_, err := server.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)

	transfer(t, server, client, 2<<20)
	require.NoError(t, server.Close())
	_, err = client.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
}

// crypto/tls gives up on a connection after any error that is not temporary.
func TestTLSSurvivesReadTimeout(t *testing.T) {
	client, server := tlsPair(t)
	require.NoError(t, client.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := client.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Implements(t, (*net.Error)(nil), err)

	require.NoError(t, client.SetReadDeadline(time.Time{}))
	exchange(t, server, client)
}

func yamuxPair(t *testing.T) (client, server *yamux.Session) {
	cfg := yamux.DefaultConfig()
	cfg.ConnectionWriteTimeout = patience
	cfg.LogOutput = io.Discard // It warns of window updates that cross a close.
	c, s := testenv.Pair(t)
	client, err := yamux.Client(c, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	server, err = yamux.Server(s, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { server.Close() })
	return client, server
}

func TestYamuxStreamsStayApart(t *testing.T) {
	client, server := yamuxPair(t)
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range 32 {
		near, err := client.Open()
		require.NoError(t, err)
		far, err := server.Accept()
		require.NoError(t, err)

		sent := randomBytes(1 + i*10_000) // The later ones overflow a stream's window.
		wg.Go(func() {
			defer far.Close()
			_, err := io.Copy(far, far)
			assert.NoError(t, err)
		})
		wg.Go(func() {
			defer near.Close()
			_, err := near.Write(sent)
			assert.NoError(t, err)
		})
		wg.Go(func() {
			got, err := io.ReadAll(near)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(sent, got), "stream %d differs", i)
		})
	}
}

func TestYamuxSessionSeesPeerClose(t *testing.T) {
	client, server := yamuxPair(t)
	_, err := client.Ping()
	require.NoError(t, err)
	require.NoError(t, client.Close())
	_, err = server.Accept()
	assert.Equal(t, io.EOF, err)
}
