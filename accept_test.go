package fabricnet

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// No real provider loses its device between two steps of Listen on demand.
func TestOutageThatEndsUnseenHoldsUpNoClient(t *testing.T) {
	for name, end := range map[string]func(q *acceptQueue){
		"another provider serves": func(q *acceptQueue) { q.serve("kernel", nil) },
		"the provider recovers":   func(q *acceptQueue) { q.setHealth("verbs", nil) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newAcceptQueue(&ListenConfig{}, Config{}, "tcp")
				q.serve("verbs", nil)
				q.setHealth("verbs", syscall.ENODEV)
				client := &Conn{connection: new(connection)}
				defer client.unlist()
				go q.offer(client)
				synctest.Wait()
				end(q)
				synctest.Wait()
				require.Same(t, client, q.next().conn)
			})
		})
	}
}

// A denied is a fabric on which a security policy forbids listening.
type denied struct{ kernel }

func (denied) usesTCPPort() bool { return false }

func (denied) listen(context.Context, string, netip.AddrPort, *acceptQueue) (source, error) {
	return nil, syscall.EACCES
}

func TestDenialIsNotBlamedOnAnOrdinaryPort(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "127.0.0.1:1024"} {
		b := &binding{network: "tcp", queue: newAcceptQueue(&ListenConfig{}, Config{}, "tcp")}
		require.Equal(t, syscall.EACCES, b.open(t.Context(), []carrier{denied{}}, netip.MustParseAddrPort(addr)))
	}
}
