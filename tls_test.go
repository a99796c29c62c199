package fabricnet_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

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
