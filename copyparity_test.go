package fabricnet_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests run each copy on a *net.TCPConn too, which shows that what they require is TCP's.

type pairFunc = func(*testing.T) (a, b net.Conn)

func dialPooledPair(t *testing.T) (a, b net.Conn) {
	return pairFrom(t, testenv.Listen(t), func(network, address string) (net.Conn, error) {
		return (&fabricnet.Dialer{Config: testenv.Config()}).DialPooled(t.Context(), network, address)
	})
}

// A wrapped connection is one that a copy knows nothing about, as it is after TLS or a counter.
type wrapped struct{ net.Conn }

func wrappedPair(t *testing.T) (a, b net.Conn) {
	a, b = pairs["tcp"](t)
	return wrapped{a}, wrapped{b}
}

// onTCPAndOurs runs test on package net's connections, and then on each kind of this package's.
func onTCPAndOurs(t *testing.T, test func(*testing.T, pairFunc)) {
	once := func(pair pairFunc) func(*testing.T) {
		return func(t *testing.T) {
			testenv.Once(t)
			test(t, pair)
		}
	}
	t.Run("tcp", once(pairs["tcp"]))
	t.Run("kernel", once(kernelPair))
	t.Run("fabric", func(t *testing.T) { test(t, providerPair) })
	t.Run("pooled", once(dialPooledPair))
}

// withEveryOtherEnd is onTCPAndOurs for a copy between two connections.
func withEveryOtherEnd(t *testing.T, test func(t *testing.T, ours, other pairFunc)) {
	onTCPAndOurs(t, func(t *testing.T, ours pairFunc) {
		for name, other := range pairs {
			t.Run(name, func(t *testing.T) { test(t, ours, other) })
		}
		t.Run("wrapped", func(t *testing.T) { test(t, ours, wrappedPair) })
	})
}

func awaitCopy(t *testing.T, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		require.FailNow(t, "the copy does not end")
		return nil
	}
}

func copyInBackground(to io.Writer, from io.Reader) <-chan error {
	return run(func() error {
		_, err := io.Copy(to, from)
		return err
	})
}

// A namedFile is a program's type that embeds a file.
type namedFile struct{ *os.File }

// exactSources are those of which a failed copy on TCP takes no more than it reports.
var exactSources = map[string]func(*testing.T, []byte) io.Reader{
	"file":           func(t *testing.T, data []byte) io.Reader { return fileWith(t, data) },
	"embedded file":  func(t *testing.T, data []byte) io.Reader { return namedFile{fileWith(t, data)} },
	"bytes.Reader":   func(_ *testing.T, data []byte) io.Reader { return bytes.NewReader(data) },
	"bytes.Buffer":   func(_ *testing.T, data []byte) io.Reader { return bytes.NewBuffer(data) },
	"strings.Reader": func(_ *testing.T, data []byte) io.Reader { return strings.NewReader(string(data)) },
	"net.Buffers":    func(_ *testing.T, data []byte) io.Reader { return &net.Buffers{data[:100], data[100:]} },
	"limited file": func(t *testing.T, data []byte) io.Reader {
		return io.LimitReader(fileWith(t, append(bytes.Clone(data), "beyond the limit"...)), int64(len(data)))
	},
	"buffered file": func(t *testing.T, data []byte) io.Reader { return bufio.NewReader(fileWith(t, data)) },
	"several files": func(t *testing.T, data []byte) io.Reader {
		return io.MultiReader(fileWith(t, data[:100]), fileWith(t, data[100:]))
	},
}

// onEveryExactSource gives test a copy of data to c, through io.Copy and through ReadFrom itself.
func onEveryExactSource(t *testing.T, data []byte, test func(t *testing.T, c, peer net.Conn, r io.Reader, send func() (int64, error))) {
	onTCPAndOurs(t, func(t *testing.T, pair pairFunc) {
		for name, open := range exactSources {
			for how, copyTo := range map[string]func(io.Writer, io.Reader) (int64, error){
				"Copy":     io.Copy,
				"ReadFrom": func(w io.Writer, r io.Reader) (int64, error) { return w.(io.ReaderFrom).ReadFrom(r) },
			} {
				t.Run(name+"/"+how, func(t *testing.T) {
					c, peer := pair(t)
					// The buffers would otherwise take all of the data.
					require.NoError(t, c.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(128<<10))
					require.NoError(t, peer.(interface{ SetReadBuffer(int) error }).SetReadBuffer(128<<10))
					transfer(t, peer, c, 1)
					r := open(t, data)
					test(t, c, peer, r, func() (int64, error) { return copyTo(c, r) })
				})
			}
		}
	})
}

func TestCopyGoesOnAfterItsDeadlineWithoutAHole(t *testing.T) {
	data := randomBytes(1 << 20)
	onEveryExactSource(t, data, func(t *testing.T, c, peer net.Conn, _ io.Reader, send func() (int64, error)) {
		const head = 1000
		stopped := run(func() error {
			_, err := io.ReadFull(peer, make([]byte, head))
			time.Sleep(5 * time.Millisecond) // The window fills.
			return errors.Join(err, c.SetWriteDeadline(time.Now()))
		})
		total, err := send()
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.True(t, os.IsTimeout(err))
		require.NoError(t, <-stopped)
		// TCP itself loses 32 KiB of a file to a deadline that has passed before the call.
		if info, ours := fabricnet.InfoOf(c); ours && info.Provider != "kernel" {
			n, err := send()
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Zero(t, n)
		}

		require.NoError(t, c.SetWriteDeadline(time.Time{}))
		sent := run(func() error {
			n, err := send()
			assert.EqualValues(t, len(data), total+n)
			return errors.Join(err, c.Close())
		})
		requireReads(t, peer, data[head:])
		require.NoError(t, <-sent)
	})
}

func TestCopyToAPeerThatDiesLeavesTheRestInItsSource(t *testing.T) {
	testenv.Once(t)
	data := randomBytes(1 << 20)
	onEveryExactSource(t, data, func(t *testing.T, _, peer net.Conn, r io.Reader, send func() (int64, error)) {
		died := run(func() error {
			_, err := io.ReadFull(peer, make([]byte, 1000))
			return errors.Join(err, peer.Close())
		})
		n, err := send()
		require.Error(t, err)
		require.NoError(t, <-died)
		requireReads(t, r, data[n:])
	})
}

func TestCopyReportsTheErrorOfItsFile(t *testing.T) {
	onTCPAndOurs(t, func(t *testing.T, pair pairFunc) {
		c, _ := pair(t)
		writeOnly, err := os.OpenFile(fileWith(t, []byte("data")).Name(), os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = io.Copy(c, writeOnly)
		assert.ErrorContains(t, err, "bad file descriptor")
		require.NoError(t, writeOnly.Close())
		_, err = io.Copy(c, writeOnly)
		assert.ErrorIs(t, err, os.ErrClosed)
	})
}

func TestRelayGoesOnAfterItsReadDeadlineWithoutAHole(t *testing.T) {
	testenv.Once(t)
	data := randomBytes(300 << 10)
	test := func(t *testing.T, source, sink pairFunc) {
		sender, in := source(t)
		out, receiver := sink(t)
		sent := sendAndClose(sender, data)
		copied := run(func() error {
			for wait := time.Duration(0); ; wait += 20 * time.Microsecond {
				_ = in.SetReadDeadline(time.Now().Add(wait)) // A pipe refuses once its peer has closed.
				if _, err := io.Copy(out, in); !errors.Is(err, os.ErrDeadlineExceeded) {
					return errors.Join(err, out.Close())
				}
			}
		})
		requireReads(t, receiver, data)
		require.NoError(t, errors.Join(<-sent, <-copied))
	}
	inBothDirections(t, test)
}

func inBothDirections(t *testing.T, test func(t *testing.T, source, sink pairFunc)) {
	t.Run("from", func(t *testing.T) { withEveryOtherEnd(t, test) })
	t.Run("to", func(t *testing.T) {
		withEveryOtherEnd(t, func(t *testing.T, ours, other pairFunc) { test(t, other, ours) })
	})
}

// feed writes to c until that fails, and for 1 GiB at most.
func feed(c net.Conn) <-chan error {
	return run(func() (err error) {
		piece := randomBytes(64 << 10)
		for i := 0; i < 16<<10 && err == nil; i++ {
			_, err = c.Write(piece)
		}
		return err
	})
}

func TestRelayEndsAtItsWriteDeadlineAndCountsWhatArrives(t *testing.T) {
	testenv.Once(t)
	inBothDirections(t, func(t *testing.T, source, sink pairFunc) {
		sender, in := source(t)
		out, receiver := sink(t)
		fed := feed(sender)
		require.NoError(t, out.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		n, err := io.Copy(out, in)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		closed := run(out.Close)
		arrived, err := io.Copy(io.Discard, receiver)
		require.NoError(t, errors.Join(err, <-closed, in.Close()))
		assert.Equal(t, n, arrived)
		require.Error(t, <-fed)
	})
}

func TestRelayEndsWhenItsClientReadsAPartAndCloses(t *testing.T) {
	inBothDirections(t, func(t *testing.T, source, sink pairFunc) {
		sender, in := source(t)
		out, client := sink(t)
		fed, copied := feed(sender), copyInBackground(out, in)
		_, err := io.ReadFull(client, make([]byte, 1000))
		require.NoError(t, err)
		require.NoError(t, client.Close())
		require.Error(t, awaitCopy(t, copied))
		require.NoError(t, in.Close())
		require.Error(t, <-fed)
	})
}

func TestRelayEndsWhenItsSourceIsReset(t *testing.T) {
	inBothDirections(t, func(t *testing.T, source, sink pairFunc) {
		sender, in := source(t)
		out, _ := sink(t)
		copied := copyInBackground(out, in)
		tcp, resets := sender.(interface{ SetLinger(int) error })
		if resets {
			require.NoError(t, tcp.SetLinger(0))
		}
		require.NoError(t, sender.Close())
		err := awaitCopy(t, copied)
		require.Equal(t, resets, err != nil, "%v", err)
	})
}

func TestReplyAfterHijackIsPassedOnAtOnce(t *testing.T) {
	withEveryOtherEnd(t, func(t *testing.T, ours, other pairFunc) {
		backend, upstream := ours(t)
		downstream, client := other(t)
		if _, ok := downstream.(io.ReaderFrom); !ok {
			t.Skip("bufio holds the reply back on TCP too")
		}
		// This is what Hijack returns.
		rw := bufio.NewReadWriter(bufio.NewReader(downstream), bufio.NewWriter(downstream))
		copied := copyInBackground(rw, upstream)
		require.NoError(t, client.SetReadDeadline(time.Now().Add(patience)))
		transfer(t, backend, client, 5)
		require.NoError(t, backend.Close())
		require.NoError(t, awaitCopy(t, copied))
	})
}

func TestHijackedConnectionRelaysAShortReply(t *testing.T) {
	backend, upstream := providerPair(t)
	ln := testenv.Listen(t)
	serveHTTP(t, ln, "http", func(w http.ResponseWriter, _ *http.Request) {
		c, rw, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, err = io.Copy(rw, upstream)
			assert.NoError(t, errors.Join(err, c.Close()))
		}
	})
	client := testenv.Dial(t, ln.Addr().String())
	require.NoError(t, client.SetDeadline(time.Now().Add(patience)))
	_, err := fmt.Fprint(client, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	transfer(t, backend, client, 5)
	require.NoError(t, backend.Close())
	requireReads(t, client, nil)
}

// A witness is a reader and a writer that a copy knows nothing about. It notes how it is called.
type witness struct {
	left    int
	largest int
	calls   []string
}

func (w *witness) Read(p []byte) (int, error) {
	w.largest = max(w.largest, len(p))
	n := min(len(p), w.left)
	if w.left -= n; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (w *witness) Write(p []byte) (int, error) {
	w.largest = max(w.largest, len(p))
	return len(p), nil
}

// An eagerWitness does the copy itself.
type eagerWitness struct{ witness }

func (w *eagerWitness) note(method string, other any) {
	_, isConn := other.(net.Conn)
	_, readsFrom := other.(io.ReaderFrom)
	_, writesTo := other.(io.WriterTo)
	w.calls = append(w.calls, fmt.Sprintf("%s: Conn %t, ReadFrom %t, WriteTo %t", method, isConn, readsFrom, writesTo))
}

func (w *eagerWitness) ReadFrom(r io.Reader) (int64, error) {
	w.note("ReadFrom", r)
	return 0, nil
}

func (w *eagerWitness) WriteTo(to io.Writer) (int64, error) {
	w.note("WriteTo", to)
	return 0, nil
}

func TestUnknownEndsOfACopyAreCalledAsOnTCP(t *testing.T) {
	const size, piece = 1 << 20, 32 << 10
	onTCPAndOurs(t, func(t *testing.T, pair pairFunc) {
		c, peer := pair(t)
		var eager eagerWitness
		_, readErr := c.(io.ReaderFrom).ReadFrom(&eager)
		_, writeErr := c.(io.WriterTo).WriteTo(&eager)
		require.NoError(t, errors.Join(readErr, writeErr))
		assert.Equal(t, []string{
			"WriteTo: Conn true, ReadFrom false, WriteTo true",
			"ReadFrom: Conn true, ReadFrom true, WriteTo false",
		}, eager.calls)

		small, source, sink := &witness{left: size}, &witness{left: size}, new(witness)
		sent := run(func() error {
			_, smallErr := io.CopyN(c, small, 100)
			_, err := io.Copy(c, source)
			return errors.Join(smallErr, err, c.Close())
		})
		n, err := io.Copy(sink, peer)
		require.NoError(t, errors.Join(err, <-sent))
		assert.EqualValues(t, size+100, n)
		assert.Equal(t, 100, small.largest)
		assert.Equal(t, piece, source.largest)
		assert.LessOrEqual(t, sink.largest, piece)
	})
}

// A delegator leaves its WriteTo to the sink's ReadFrom, if there is one.
type delegator struct {
	io.Reader
	depth int
}

func (d *delegator) WriteTo(w io.Writer) (int64, error) {
	if d.depth++; d.depth > 10 {
		return 0, errors.New("the copy recurs without end")
	}
	if to, ok := w.(io.ReaderFrom); ok {
		return to.ReadFrom(bufio.NewReader(d))
	}
	return io.Copy(w, d.Reader)
}

func TestCopyDoesNotRecurThroughAWriteTo(t *testing.T) {
	onTCPAndOurs(t, func(t *testing.T, pair pairFunc) {
		c, _ := pair(t)
		n, err := io.Copy(c, &delegator{Reader: strings.NewReader("data")})
		require.NoError(t, err)
		require.EqualValues(t, 4, n)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestCopyPassesOnAFaultOfItsSinkAsOnTCP(t *testing.T) {
	onTCPAndOurs(t, func(t *testing.T, pair pairFunc) {
		c, peer := pair(t)
		copyTo := func(sink writerFunc) error {
			_, err := peer.Write([]byte("data"))
			require.NoError(t, err)
			_, err = io.Copy(sink, c)
			return err
		}
		assert.Same(t, io.EOF, copyTo(func([]byte) (int, error) { return 0, io.EOF }))
		assert.ErrorIs(t, copyTo(func([]byte) (int, error) { return 0, nil }), io.ErrShortWrite)

		// A sink may read the connection itself.
		err := copyTo(func([]byte) (int, error) {
			require.NoError(t, c.SetReadDeadline(time.Now()))
			return c.Read(make([]byte, 1))
		})
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

// liveHeap takes the least of several readings. Two collections empty the pools, but one may hold an endpoint up so that it spills and fills them again.
func liveHeap() int64 {
	least := int64(math.MaxInt64)
	for range 8 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		least = min(least, int64(stats.HeapAlloc))
		time.Sleep(10 * time.Millisecond)
	}
	return least
}

// heapOfIdle returns what a call of relay holds once it has passed on a byte.
func heapOfIdle(t *testing.T, source, sink pairFunc, relay func(out, in net.Conn)) int64 {
	const calls = 20
	var ends [calls]struct{ sender, in, out, receiver net.Conn }
	for i := range ends {
		ends[i].sender, ends[i].in = source(t)
		ends[i].out, ends[i].receiver = sink(t)
	}
	before := liveHeap()
	for _, end := range ends {
		go relay(end.out, end.in)
		transfer(t, end.sender, end.receiver, 1)
	}
	return (liveHeap() - before) / calls
}

func TestIdleRelayHoldsNoMoreThanOnTCP(t *testing.T) {
	testenv.Once(t)
	const slack = 16 << 10
	byCopy := func(out, in net.Conn) { _, _ = io.Copy(out, in) }
	byReadFunc := func(out, in net.Conn) {
		for err := error(nil); err == nil; {
			_, err = in.(*fabricnet.Conn).ReadFunc(func(data []byte) int {
				n, _ := out.Write(data)
				return n
			})
		}
	}
	var onTCP int64
	for range 3 { // What earlier tests have left is freed meanwhile, and lowers a reading.
		onTCP = max(onTCP, heapOfIdle(t, pairs["tcp"], wrappedPair, byCopy))
	}
	for name, ours := range map[string]pairFunc{"kernel": kernelPair, "fabric": providerPair} {
		assert.Less(t, heapOfIdle(t, ours, wrappedPair, byCopy), onTCP+slack, "from %s", name)
		assert.Less(t, heapOfIdle(t, wrappedPair, ours, byCopy), onTCP+slack, "to %s", name)
		assert.Less(t, heapOfIdle(t, ours, wrappedPair, byReadFunc), int64(slack), "ReadFunc on %s", name)
	}
}
