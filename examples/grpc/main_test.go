package main

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	channelzpb "google.golang.org/grpc/channelz/grpc_channelz_v1"
	channelz "google.golang.org/grpc/channelz/service"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestUnaryAndStreamingCalls(t *testing.T) {
	testenv.Listen(t).Close() // Skips, or fails in CI, if the provider is missing.
	t.Setenv("FABRICNET_PROVIDERS", testenv.Provider())
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Equal(t, "serving on ["+testenv.Provider()+"]\nunary: SERVING\nstream: SERVING\nstream: NOT_SERVING\n", out.String())
}

// channelz reports an address only if its type is one of package net's.
func TestChannelzReportsAddresses(t *testing.T) {
	ln := testenv.Listen(t)
	srv := grpc.NewServer()
	channelz.RegisterChannelzServiceToServer(srv)
	served := make(chan error)
	go func() { served <- srv.Serve(ln) }()
	defer func() {
		srv.Stop()
		assert.NoError(t, <-served)
	}()

	dialer := fabricnet.Dialer{Config: testenv.Config()}
	client := channelzpb.NewChannelzClient(connect(t, ln.Addr().String(), grpc.WithContextDialer(dialer.DialAddr)))
	var ends peer.Peer
	servers, err := client.GetServers(t.Context(), &channelzpb.GetServersRequest{}, grpc.Peer(&ends))
	require.NoError(t, err)
	require.Len(t, servers.GetServer(), 1)
	sockets, err := client.GetServerSockets(t.Context(),
		&channelzpb.GetServerSocketsRequest{ServerId: servers.GetServer()[0].GetRef().GetServerId()})
	require.NoError(t, err)
	require.Len(t, sockets.GetSocketRef(), 1)
	reply, err := client.GetSocket(t.Context(), &channelzpb.GetSocketRequest{SocketId: sockets.GetSocketRef()[0].GetSocketId()})
	require.NoError(t, err)

	text := func(a *channelzpb.Address) string {
		tcp := a.GetTcpipAddress()
		return (&net.TCPAddr{IP: tcp.GetIpAddress(), Port: int(tcp.GetPort())}).String()
	}
	assert.Equal(t, ln.Addr().String(), text(reply.GetSocket().GetLocal()))
	assert.Equal(t, ends.LocalAddr.String(), text(reply.GetSocket().GetRemote()))
}

func connect(t *testing.T, address string, opts ...grpc.DialOption) *grpc.ClientConn {
	opts = append(opts, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	conn, err := grpc.NewClient(address, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
