package fabricnet

import (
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
