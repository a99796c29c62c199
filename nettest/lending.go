package nettest

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
)

// A lender is a connection that lends its buffers, as fabricnet's do.
type lender interface {
	conn
	WriteFunc(max int, fill func(buf []byte) int) (int, error)
	ReadFunc(use func(data []byte) int) (int, error)
	WriteBuffers(bufs *net.Buffers) (int64, error)
}

// leastLent is the buffer that WriteFunc must lend if it is asked for that.
const leastLent = 64 << 10

// runLenders runs f on a connection that has carried enough for its rings to have grown.
func (s Suite) runLenders(t *testing.T, name string, f func(t *testing.T, client, server lender)) {
	s.runPair(t, name, func(t *testing.T, c, peer conn) {
		client, server := warmLenders(t, c, peer)
		f(t, client, server)
	})
}

func warmLenders(t *testing.T, c, peer conn) (client, server lender) {
	t.Helper()
	client, lends := c.(lender)
	server, peerLends := peer.(lender)
	if !lends || !peerLends {
		t.Skipf("%T does not lend its buffers", c)
	}
	writer := start(func() error { return writeByFunc(client, payload(0, 1<<20)) })
	must(t, expect(server, payload(0, 1<<20)))
	must(t, writer.wait(t))
	return client, server
}

func writeByFunc(c lender, p []byte) error {
	for len(p) > 0 {
		lent := 0
		n, err := c.WriteFunc(len(p), func(buf []byte) int {
			lent = len(buf)
			return copy(buf, p)
		})
		if err != nil {
			return err
		}
		if n != lent || lent > len(p) || lent < min(len(p), leastLent) {
			return fmt.Errorf("asked for %d bytes, WriteFunc lent %d and wrote %d", len(p), lent, n)
		}
		p = p[n:]
	}
	return nil
}

func writeByBuffers(c lender, p []byte) error {
	bufs := net.Buffers{p[:len(p)/7], nil, p[len(p)/7 : len(p)/2], p[len(p)/2:]}
	n, err := c.WriteBuffers(&bufs)
	if err == nil && (n != int64(len(p)) || len(bufs) > 0) {
		return fmt.Errorf("WriteBuffers wrote %d of %d bytes, and left %d buffers", n, len(p), len(bufs))
	}
	return err
}

// A funcReader reads with ReadFunc, or in turns with Read too.
type funcReader struct {
	c     lender
	mixes bool
	calls int
}

func (r *funcReader) Read(p []byte) (int, error) {
	r.calls++
	if r.mixes && r.calls%3 == 0 {
		return r.c.Read(p)
	}
	return r.c.ReadFunc(func(data []byte) int { return copy(p, data) })
}

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func (s Suite) testLending(t *testing.T) {
	s.runLenders(t, "MixesWithReadAndWrite", testLendingMixes)
	s.runLenders(t, "WindowHolds", testLendingWindow)
	s.runLenders(t, "BuffersDoNotInterleave", testBuffersDoNotInterleave)
	s.runLenders(t, "Deadlines", testLendingDeadlines)
	s.runLenders(t, "FunctionPanicsOrMiscounts", testBadFunctions)
	s.runLenders(t, "FillCloses", testFillCloses)
	s.runLenders(t, "UseCloses", testUseCloses)
	s.runLenders(t, "FunctionHoldsUpNobody", testFunctionHoldsUpNobody)
	t.Run("NoOtherConnectionsBytes", s.testLentBuffersAreClean)
}

func testLendingMixes(t *testing.T, c, peer lender) {
	ways := []func(lender, []byte) error{writeByFunc, writeByBuffers, func(c lender, p []byte) error { return write(c, p) }}
	random := rand.New(rand.NewPCG(1, 2))
	want := payload(1, largest)
	writer := start(func() (err error) {
		for rest := want; len(rest) > 0 && err == nil; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(20)))
			err, rest = ways[random.IntN(len(ways))](c, rest[:n]), rest[n:]
		}
		if err != nil {
			return err
		}
		return c.CloseWrite()
	})
	must(t, expectAll(&funcReader{c: peer, mixes: true}, want))
	must(t, writer.wait(t))
	_, err := peer.ReadFunc(func([]byte) int {
		t.Error("ReadFunc called its function at the end of the stream")
		return 0
	})
	checkEOF(t, err)
}

// The function may ask for much and use little, and must not wait for room that it does not need.
func testLendingWindow(t *testing.T, c, peer lender) {
	const piece = 16 << 10
	want := payload(2, window/2)
	for rest := want; len(rest) > 0; rest = rest[piece:] {
		_, err := c.WriteFunc(1<<20, func(buf []byte) int { return copy(buf, rest[:piece]) })
		must(t, err)
	}
	must(t, expect(&funcReader{c: peer}, want))
}

func testBuffersDoNotInterleave(t *testing.T, c, peer lender) {
	const rounds = 20
	var records [][]byte
	var writers []call
	for kind, size := range []int{10, 5000, 300 << 10} {
		record := bytes.Repeat([]byte{byte(kind)}, size)
		records = append(records, record)
		writers = append(writers, start(func() (err error) {
			for n := 0; n < rounds && err == nil; n++ {
				if kind == 0 {
					err = write(c, record)
				} else {
					err = writeByBuffers(c, record)
				}
			}
			return err
		}))
	}
	for range rounds * len(records) {
		var kind [1]byte
		_, err := io.ReadFull(peer, kind[:])
		must(t, err)
		must(t, expect(peer, records[int(kind[0])%len(records)][1:]))
	}
	for _, w := range writers {
		must(t, w.wait(t))
	}
}

func testLendingDeadlines(t *testing.T, c, peer lender) {
	reader := blocked(t, func() error {
		_, err := c.ReadFunc(func([]byte) int { return 1 })
		return err
	})
	must(t, c.SetReadDeadline(past))
	checkOpError(t, reader.wait(t), "read", os.ErrDeadlineExceeded)

	// The peer gets exactly the bytes that the calls report.
	var sent []byte
	writer := blocked(t, func() error {
		for i := range 1 << 10 {
			p := payload(i, leastLent)
			n, err := c.WriteFunc(len(p), func(buf []byte) int { return copy(buf, p) })
			sent = append(sent, p[:n]...)
			if err != nil {
				return err
			}
		}
		return nil
	})
	must(t, c.SetWriteDeadline(past))
	checkOpError(t, writer.wait(t), "write", os.ErrDeadlineExceeded)
	bufs := net.Buffers{payload(0, 10)}
	_, err := c.WriteBuffers(&bufs)
	checkOpError(t, err, "write", os.ErrDeadlineExceeded)
	if len(bufs) != 1 {
		t.Errorf("WriteBuffers took what it did not write")
	}
	must(t, c.CloseWrite())
	must(t, expectAll(peer, sent))
}

func testBadFunctions(t *testing.T, c, peer lender) {
	for _, size := range []int{10, leastLent} {
		want := payload(size, size)
		if !panics(func() { _, _ = c.WriteFunc(size, func([]byte) int { panic("fill") }) }) {
			t.Error("WriteFunc hid a panic")
		}
		for _, count := range []int{-1, size + 1} {
			if n, err := c.WriteFunc(size, func([]byte) int { return count }); n != 0 || err == nil {
				t.Errorf("WriteFunc returned %d and %v for a count of %d", n, err, count)
			}
		}
		must(t, writeByFunc(c, want))

		if !panics(func() { _, _ = peer.ReadFunc(func([]byte) int { panic("use") }) }) {
			t.Error("ReadFunc hid a panic")
		}
		for _, count := range []int{-1, size + 1} {
			if n, err := peer.ReadFunc(func([]byte) int { return count }); n != 0 || err == nil {
				t.Errorf("ReadFunc returned %d and %v for a count of %d", n, err, count)
			}
		}
		must(t, expect(peer, want))
	}
}

func testFillCloses(t *testing.T, c, peer lender) {
	n, err := c.WriteFunc(leastLent, func(buf []byte) int {
		must(t, c.Close())
		checkEOF(t, readByte(peer))
		must(t, peer.Close())
		return copy(buf, payload(0, leastLent))
	})
	checkOpError(t, err, "write", net.ErrClosed)
	if n != 0 {
		t.Errorf("WriteFunc wrote %d bytes after Close", n)
	}
}

func testUseCloses(t *testing.T, c, peer lender) {
	want := payload(3, leastLent)
	must(t, write(c, want))
	_, err := peer.ReadFunc(func(data []byte) int {
		must(t, peer.Close())
		must(t, c.Close())
		if !bytes.HasPrefix(want, data) {
			t.Error("the lent bytes changed at Close")
		}
		return len(data)
	})
	must(t, err)
	checkOpError(t, readByte(peer), "read", net.ErrClosed)
}

func testFunctionHoldsUpNobody(t *testing.T, c, peer lender) {
	_, err := c.WriteFunc(leastLent, func(buf []byte) int {
		checkCarries(t, peer, c)
		return copy(buf, payload(0, leastLent))
	})
	must(t, err)
	_, err = peer.ReadFunc(func([]byte) int {
		checkCarries(t, peer, c)
		return 0
	})
	must(t, err)
	must(t, expect(peer, payload(0, leastLent)))
}

func (s Suite) testLentBuffersAreClean(t *testing.T) {
	ln := s.listen(t)
	first, firstPeer := warmLenders(t, s.dial(t, ln), accept(t, ln))
	second, secondPeer := s.dial(t, ln).(lender), accept(t, ln).(lender)
	for _, size := range []int{100, leastLent, 1 << 20} {
		// The second connection has carried nothing, so any byte but zero is the first's.
		for _, c := range []lender{second, secondPeer} {
			writer := start(func() error { return writeByFunc(first, payload(0, size)) })
			must(t, expect(&funcReader{c: firstPeer}, payload(0, size)))
			must(t, writer.wait(t))
			_, err := c.WriteFunc(size, func(buf []byte) int {
				if slices.ContainsFunc(buf[:cap(buf)], func(b byte) bool { return b != 0 }) {
					t.Errorf("a buffer of %d bytes holds another connection's", len(buf))
				}
				return 0
			})
			must(t, err)
		}
	}
}
