//go:build linux

package faults

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// shm reaches an endpoint of its own process through that one's mapping, which closing unmaps.
func TestListenerReopensWhileItsOwnProcessDialsIt(t *testing.T) {
	needFabric(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	ln := testenv.Listen(t)
	addr := ln.Addr().String()
	ctx, stop := context.WithTimeout(t.Context(), *soakFor)
	var dialers sync.WaitGroup
	defer dialers.Wait()
	defer stop()
	var served atomic.Int64
	for i := range 4 {
		dialer := fabricnet.Dialer{Config: exclusive(i%2 == 0), Timeout: stretch(time.Second)}
		dialers.Go(func() {
			for ctx.Err() == nil {
				if c, err := dialer.DialContext(ctx, "tcp", addr); err == nil {
					_ = c.SetDeadline(time.Now().Add(patience()))
					if exchange(c, kib) == nil {
						served.Add(1)
					}
					_ = c.Close()
				}
			}
		})
	}
	for rng := rand.New(rand.NewPCG(*soakSeed, 0)); ctx.Err() == nil; {
		go acceptLoop(ln, echo) //nolint:errcheck // It ends with the listener.
		time.Sleep(time.Duration(rng.Int64N(int64(stretch(60 * time.Millisecond)))))
		require.NoError(t, ln.Close())
		ln = listenAt(t, testenv.Config(), addr)
	}
	dialers.Wait()
	t.Logf("%d dials were served", served.Load())
	require.NoError(t, visit(serve(t, ln, echo), kib))
}
