//go:build linux

package faults

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Each turn that the server's goroutines wait for takes about a second. It
// occupies two cores, so the test is not parallel.
func TestServerWithComputingGoroutinesCanBeDialled(t *testing.T) {
	p := startPeer(t, script{Computing: 200}, withEnv("GOMAXPROCS=2"))
	dialled := func(own bool) error {
		start := time.Now()
		c, err := tryDial(exclusive(own), p.addr)
		t.Logf("a dial with Exclusive %v took %v: %v", own, time.Since(start), err)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = c.Close() })
		return exchange(c, 1)
	}
	own := background(func() error { return dialled(true) })
	// One of these opens its link on the other's endpoint.
	shared := repeat(2, 2, func(int) error { return dialled(false) })
	require.NoError(t, errors.Join(shared, <-own))
	p.kill(t) // Close would wait for it.
}
