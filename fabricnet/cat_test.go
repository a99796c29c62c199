//go:build unix

package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// pipe joins two processes as a shell does. Call closeOurs once both have started.
func pipe(t *testing.T, from, to *process) (closeOurs func()) {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	from.Stdout, to.Stdin = w, r
	return func() {
		require.NoError(t, r.Close())
		require.NoError(t, w.Close())
	}
}

func TestCatCarriesTar(t *testing.T) {
	t.Parallel()
	needProvider(t)
	src, dst, data := t.TempDir(), t.TempDir(), bulk()
	require.NoError(t, os.WriteFile(filepath.Join(src, "data"), data, 0o600))

	receiver, unpack := cli(t, "cat", "--listen", testenv.Addr()), program(t, "tar", "-C", dst, "-xf", "-")
	closePipe := pipe(t, receiver, unpack)
	address := receiver.listening()
	unpack.start()
	closePipe()

	pack, sender := program(t, "tar", "-C", src, "-cf", "-", "data"), cli(t, "cat", address)
	closePipe = pipe(t, pack, sender)
	pack.start()
	sender.start()
	closePipe()

	for _, p := range []*process{sender, pack, receiver, unpack} {
		assert.Empty(t, p.succeeds())
	}
	got, err := os.ReadFile(filepath.Join(dst, "data"))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got), "the file differs")
}

func TestCatGetsAReplyAfterItsInputEnds(t *testing.T) {
	t.Parallel()
	ln, data := testenv.Listen(t), bulk()
	p := cli(t, "cat", ln.Addr().String())
	p.Stdin = bytes.NewReader(data)
	p.start()

	c := accept(t, ln)
	got, err := io.ReadAll(c)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got), "the input differs")
	_, err = io.WriteString(c, "thanks")
	require.NoError(t, err)
	require.NoError(t, c.Close())
	assert.Equal(t, "thanks", p.succeeds())
}

// openCat returns a connected cat whose input stays open, and its peer.
func openCat(t *testing.T) (p *process, stdin io.WriteCloser, stdout io.Reader, peer duplex) {
	t.Helper()
	ln := testenv.Listen(t)
	p = cli(t, "cat", ln.Addr().String())
	p.Stdout = nil
	stdin, err := p.StdinPipe()
	require.NoError(t, err)
	stdout, err = p.StdoutPipe()
	require.NoError(t, err)
	p.start()
	peer = accept(t, ln)
	send(t, stdin, peer, "hello")
	return p, stdin, stdout, peer
}

func TestCatKeepsSendingAfterThePeerHalfCloses(t *testing.T) {
	t.Parallel()
	p, stdin, stdout, peer := openCat(t)
	require.NoError(t, peer.CloseWrite())
	expectEOF(t, stdout)
	send(t, stdin, peer, "more")
	require.NoError(t, stdin.Close())
	expectEOF(t, peer)
	p.succeeds()
}

func TestCatFailsOnAReset(t *testing.T) {
	t.Parallel()
	p, _, _, peer := openCat(t)
	reset(peer)
	_, stderr := p.exits(1)
	assert.Contains(t, stderr, "reset")
}

func TestInterruptedCatIsNotTakenForEOF(t *testing.T) {
	t.Parallel()
	p, _, _, peer := openCat(t)
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	expectReset(t, peer)
	p.exits(1)
}

func TestCatReportsABusyPort(t *testing.T) {
	t.Parallel()
	_, stderr := cli(t, "cat", "--listen", testenv.Listen(t).Addr().String()).exits(1)
	assert.Contains(t, stderr, "address already in use")
}

func expectEOF(t *testing.T, r io.Reader) {
	t.Helper()
	rest, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Empty(t, rest)
}

func expectReset(t *testing.T, r io.Reader) {
	t.Helper()
	_, err := io.Copy(io.Discard, r)
	require.ErrorIs(t, err, syscall.ECONNRESET)
}
