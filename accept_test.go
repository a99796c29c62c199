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
				defer q.close()
				q.serve("verbs", nil)
				q.setHealth("verbs", syscall.ENODEV)
				go q.offer(nil, syscall.EMFILE)
				synctest.Wait()
				end(q)
				synctest.Wait()
				require.Equal(t, []accepted{{err: syscall.EMFILE}}, q.ready)
			})
		})
	}
}
