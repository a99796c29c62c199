package fabricnet_test

import (
	"bytes"
	"io"
	"sync"
	"testing"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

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
