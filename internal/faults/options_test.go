//go:build linux

package faults

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestKeepAliveSettersDecideWhoNoticesAPartition(t *testing.T) {
	testenv.Once(t)
	needFabric(t)
	if !privateNetwork(t) {
		return
	}
	server := keepAlive(-1)
	server.Exclusive = testenv.OnVerbs() // There the adapter gives up, and that ends the whole endpoint.
	far := startFarPeer(t, script{Config: server})
	dialOff := func() *fabricnet.Conn { return dialWith(t, keepAlive(-1), far.addr) }
	dialOn := func() *fabricnet.Conn { return dialWith(t, keepAlive(probeInterval), far.addr) }
	configured, resumed, stopped, postponed := dialOff(), dialOn(), dialOn(), dialOn()
	require.NoError(t, errors.Join(
		configured.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: probeInterval, Interval: probeInterval}),
		resumed.SetKeepAlive(false), resumed.SetKeepAlive(true),
		stopped.SetKeepAlive(false),
		postponed.SetKeepAlivePeriod(time.Hour),
	))
	// A send that is out at the cut would make an adapter give up.
	time.Sleep(2 * probeInterval)

	far.cut()
	read := func(c *fabricnet.Conn) <-chan error { return background(func() error { return new(flow).drain(c) }) }
	probing, quiet := []<-chan error{read(configured), read(resumed)}, []<-chan error{read(stopped), read(postponed)}
	for _, call := range probing {
		require.ErrorIs(t, await(t, call, silenceLimit+stretch(3*time.Second)), syscall.ETIMEDOUT)
	}
	staysBlocked(t, 2*probeInterval, quiet...)
}
