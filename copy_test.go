package fabricnet_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

const copySize = 3<<20 + 17

func run(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// pairFrom returns both ends of a connection, which last until the test ends.
func pairFrom(t *testing.T, ln net.Listener, dial func(network, address string) (net.Conn, error)) (a, b net.Conn) {
	t.Helper()
	defer ln.Close()
	a, err := dial(ln.Addr().Network(), ln.Addr().String())
	require.NoError(t, err)
	b, err = ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func socketPair(t *testing.T, network, address string) (a, b net.Conn) {
	ln, err := net.Listen(network, address)
	require.NoError(t, err)
	return pairFrom(t, ln, net.Dial)
}

func kernelPair(t *testing.T) (a, b net.Conn) {
	cfg := fabricnet.Config{Providers: []string{"kernel"}}
	ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return pairFrom(t, ln, (&fabricnet.Dialer{Config: cfg}).Dial)
}

func providerPair(t *testing.T) (a, b net.Conn) { return testenv.Pair(t) }

// pairs are the connections that a copy can have at its other end.
var pairs = map[string]func(*testing.T) (a, b net.Conn){
	"fabric": providerPair,
	"kernel": kernelPair,
	"tcp":    func(t *testing.T) (a, b net.Conn) { return socketPair(t, "tcp", "127.0.0.1:0") },
	"unix":   func(t *testing.T) (a, b net.Conn) { return socketPair(t, "unix", filepath.Join(t.TempDir(), "s")) },
	"pipe":   func(*testing.T) (a, b net.Conn) { return net.Pipe() },
}

func sendAndClose(c net.Conn, data []byte) <-chan error {
	return run(func() error {
		_, err := c.Write(data)
		return errors.Join(err, c.Close())
	})
}

func requireReads(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	got, err := io.ReadAll(struct{ io.Reader }{r})
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "got %d bytes for %d, or wrong ones", len(got), len(want))
}

func TestCopyBetweenAnyTwoKindsOfConnection(t *testing.T) {
	data := randomBytes(copySize)
	for from, source := range pairs {
		for to, sink := range pairs {
			if !slices.Contains([]string{from, to}, "fabric") && !slices.Contains([]string{from, to}, "kernel") {
				continue
			}
			t.Run(from+" to "+to, func(t *testing.T) {
				sender, in := source(t)
				out, receiver := sink(t)
				sent := sendAndClose(sender, data)
				copied := run(func() error {
					// The first part takes the path for an io.LimitedReader.
					first, err := io.CopyN(out, in, 1<<20+3)
					rest, restErr := io.Copy(out, in)
					assert.EqualValues(t, len(data), first+rest)
					return errors.Join(err, restErr, out.Close())
				})
				requireReads(t, receiver, data)
				require.NoError(t, errors.Join(<-sent, <-copied))
				if c, ok := in.(*fabricnet.Conn); ok {
					assert.EqualValues(t, len(data), c.Stats().BytesRead)
				}
				if c, ok := out.(*fabricnet.Conn); ok {
					assert.EqualValues(t, len(data), c.Stats().BytesWritten)
				}
			})
		}
	}
}

func fileWith(t *testing.T, data []byte) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// copyFile sends a file over a connection into another, and returns the share of its bytes that fabricnet copied.
func copyFile(t *testing.T, pair func(*testing.T) (a, b net.Conn), size int) float64 {
	data := randomBytes(size)
	from, to := fileWith(t, data), fileWith(t, nil)
	client, server := pair(t)
	before := fabricnet.ReadMetrics().BytesCopied
	sent := run(func() error {
		_, err := io.Copy(client, from)
		return errors.Join(err, client.Close())
	})
	_, err := io.Copy(to, server)
	require.NoError(t, errors.Join(err, <-sent))
	copied := fabricnet.ReadMetrics().BytesCopied - before
	_, err = to.Seek(0, io.SeekStart)
	require.NoError(t, err)
	requireReads(t, to, data)
	return float64(copied) / float64(size)
}

// Through Write and Read, every byte is copied twice. The rings' first growth costs a few copies here.
func TestFileCrossesAFabricWithoutOurCopies(t *testing.T) {
	if testenv.Fabric(t).MaxMessage == 16<<10 {
		t.Skip("its messages are smaller than a buffer that is worth reading a file into")
	}
	if os.Getenv("RDMA_DRIVER") != "" {
		t.Skip("an emulated adapter is so slow that messages stay smaller than such a buffer")
	}
	// A receiver that is held up makes the lane spill, and that copies.
	assert.Less(t, min(copyFile(t, providerPair, 16<<20), copyFile(t, providerPair, 16<<20)), 0.5)
}

// A spy is a sink that notes the source which io.Copy offers it.
type spy struct{ got any }

func (s *spy) Write(p []byte) (int, error) { return len(p), nil }

func (s *spy) ReadFrom(r io.Reader) (int64, error) {
	s.got = r
	return 0, nil
}

func TestKernelProviderShowsItsSocketToACopy(t *testing.T) {
	testenv.Once(t)
	assert.Zero(t, copyFile(t, kernelPair, copySize))
	c, _ := kernelPair(t)
	var sink spy
	_, err := io.Copy(&sink, c)
	require.NoError(t, err)
	assert.Implements(t, (*syscall.Conn)(nil), sink.got, "splice needs the socket")
}

func TestCopyBeginsWithWhatReadFuncHasLeft(t *testing.T) {
	testenv.Once(t)
	for _, pair := range []string{"fabric", "kernel"} {
		sender, in := pairs[pair](t)
		data := randomBytes(copySize)
		sent := sendAndClose(sender, data)
		_, err := in.(*fabricnet.Conn).ReadFunc(func([]byte) int { return 1 })
		require.NoError(t, err)
		var got bytes.Buffer
		_, err = io.Copy(&got, in)
		require.NoError(t, errors.Join(err, <-sent))
		requireReads(t, &got, data[1:])
	}
}

func TestCopyReportsAResetAtItsSource(t *testing.T) {
	for _, pair := range []string{"fabric", "kernel", "tcp"} {
		sender, in := pairs[pair](t)
		out, _ := providerPair(t)
		require.NoError(t, errors.Join(sender.(interface{ SetLinger(int) error }).SetLinger(0), sender.Close()))
		_, err := io.Copy(out, in)
		require.ErrorIs(t, err, syscall.ECONNRESET, pair)
	}
}

// requirePoolFree waits until the process holds only the buffers that its endpoints keep for life.
func requirePoolFree(t *testing.T, idle int64) {
	t.Helper()
	require.Eventually(t, func() bool { return fabricnet.ReadMetrics().BuffersInUse <= idle }, patience, 10*time.Millisecond)
}

// Each copy has moved some data, and is then stuck on its other end.
func TestBlockedCopyHoldsNoRegisteredMemoryAndDelaysNoClose(t *testing.T) {
	var conns, ends []net.Conn
	var begin []func()
	copies := make(chan error, 2*len(pairs))
	relay := func(sender, in, out net.Conn, size int) {
		begin = append(begin, func() {
			go sender.Write(randomBytes(size)) //nolint:errcheck // It may end with the connection.
			go func() {
				_, err := io.Copy(out, in)
				copies <- err
			}()
		})
	}
	for _, pair := range pairs {
		sender, source := pair(t)
		sink, unread := pair(t)
		up, _ := providerPair(t)
		feeder, down := providerPair(t)
		relay(sender, source, up, 100<<10)
		relay(feeder, down, sink, 16<<20)
		conns, ends = append(conns, up, down), append(ends, sender, unread)
	}
	idle := fabricnet.ReadMetrics().BuffersInUse
	for _, f := range begin {
		f()
	}
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(conns, func(c net.Conn) bool {
			stats := c.(*fabricnet.Conn).Stats()
			return stats.BytesRead == 0 && stats.BytesWritten < 100<<10
		})
	}, patience, time.Millisecond)
	time.Sleep(100 * time.Millisecond)
	requirePoolFree(t, idle)
	require.Empty(t, copies)

	for _, c := range slices.Concat(conns, ends) {
		require.NoError(t, c.Close())
	}
	for range cap(copies) {
		<-copies
	}
}

// A snoop is a source that looks at the buffer which it is given.
type snoop struct{ sawBytes bool }

func (s *snoop) Read(p []byte) (int, error) {
	s.sawBytes = s.sawBytes || slices.ContainsFunc(p[:cap(p)], func(b byte) bool { return b != 0 })
	return 0, io.EOF
}

func TestSourceSeesNoOtherConnectionsBytes(t *testing.T) {
	for range 3 {
		sender, receiver := providerPair(t)
		data := randomBytes(1 << 20)
		sent := run(func() error {
			_, err := io.Copy(sender, struct{ io.Reader }{bytes.NewReader(data)})
			return errors.Join(err, sender.Close())
		})
		_, err := io.Copy(struct{ io.Writer }{io.Discard}, receiver)
		require.NoError(t, errors.Join(err, <-sent))

		other, _ := providerPair(t)
		var source snoop
		_, err = io.Copy(other, &source)
		require.NoError(t, err)
		require.False(t, source.sawBytes)
	}
}

func TestCopyThatHasWrittenEverythingNeitherWaitsNorFails(t *testing.T) {
	copies := func(c net.Conn, size int) {
		t.Helper()
		n, err := io.Copy(c, fileWith(t, randomBytes(size)))
		require.NoError(t, err)
		require.EqualValues(t, size, n)
	}
	full, _ := testenv.Pair(t)
	require.NoError(t, full.SetDeadline(time.Now().Add(patience)))
	copies(full, full.Stats().SendWindow)

	client, server := testenv.Pair(t)
	require.NoError(t, server.Close())
	copies(client, 3)
	copies(client, 0)
}

func TestWriteBuffersIsOneWriteToAPeerThatHasClosed(t *testing.T) {
	client, server := testenv.Pair(t)
	require.NoError(t, server.Close())
	n, err := client.WriteBuffers(&net.Buffers{[]byte("ab"), []byte("cd")})
	require.NoError(t, err)
	require.EqualValues(t, 4, n)
}
