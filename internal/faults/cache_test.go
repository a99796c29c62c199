//go:build linux

package faults

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about the endpoint that a process keeps for later dials.

// openFiles tells what each descriptor is. A socket that is opened anew differs.
func openFiles(t *testing.T) map[string]string {
	t.Helper()
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	files := make(map[string]string)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil { // The directory's own is closed by now.
			files[filepath.Base(link)] = target
		}
	}
	return files
}

// requireCached makes a connection that must need nothing new, and closes it.
func requireCached(t *testing.T, addr string) {
	t.Helper()
	files, before := openFiles(t), costNow(t)
	c := dial(t, addr)
	require.NoError(t, exchange(c, 1))
	require.Equal(t, files, openFiles(t))
	// A send may not have given its buffer back yet.
	eventually(t, stretch(time.Second), func() error { return costNow(t).within(before) })
	require.NoError(t, c.Close())
}

func TestCachedEndpointKeepsNoGoroutine(t *testing.T) {
	needSharing(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{})
	before := steady(t).goroutines

	require.NoError(t, visit(p.addr, 1))
	requireGoroutinesEnd(t, before)
	requireCached(t, p.addr)
	requireGoroutinesEnd(t, before)
}

func TestRareDialsOpenNothing(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{})
	require.NoError(t, visit(p.addr, 1))
	for range 6 {
		time.Sleep(150 * time.Millisecond)
		requireCached(t, p.addr)
	}
}
