package nettest

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func (s Suite) testClose(t *testing.T) {
	s.runPair(t, "EndsBlockedCalls", func(t *testing.T, c, _ conn) {
		reader := blocked(t, func() error { return readByte(c) })
		writer := blocked(t, func() error { return flood(c) })
		must(t, c.Close())
		checkOpError(t, reader.wait(t), "read", net.ErrClosed)
		checkOpError(t, writer.wait(t), "write", net.ErrClosed)
	})

	s.runPair(t, "WakesThePeer", func(t *testing.T, c, peer conn) {
		reader := blocked(t, func() error { return readByte(peer) })
		must(t, c.Close())
		checkEOF(t, reader.wait(t))
		checkEOF(t, readByte(peer))
	})

	s.runPair(t, "DeliversPastAnExpiredDeadline", func(t *testing.T, c, peer conn) {
		must(t, write(c, payload(0, window)))
		must(t, c.SetDeadline(past))
		must(t, c.Close())
		must(t, expectAll(peer, payload(0, window)))
	})

	s.runPair(t, "CloseWriteLeavesReadOpen", func(t *testing.T, c, peer conn) {
		must(t, write(c, payload(0, 1000)))
		must(t, c.CloseWrite())
		must(t, expectAll(peer, payload(0, 1000)))

		// The reply needs credit from an end that has finished writing.
		reply := payload(1, 2<<20)
		writer := start(func() error { return errors.Join(write(peer, reply), peer.CloseWrite()) })
		must(t, expectAll(c, reply))
		must(t, writer.wait(t))
	})

	s.runPair(t, "CloseWriteFollowsTheData", func(t *testing.T, c, peer conn) {
		echo := start(func() error {
			_, err := io.Copy(peer, peer)
			return errors.Join(err, peer.CloseWrite())
		})
		data := payload(0, 2<<20+1)
		writer := start(func() error { return errors.Join(write(c, data), c.CloseWrite()) })
		must(t, expectAll(c, data))
		must(t, writer.wait(t))
		must(t, echo.wait(t))
	})

	s.runPair(t, "CloseWriteEndsBlockedWrite", func(t *testing.T, c, _ conn) {
		writer := blocked(t, func() error { return flood(c) })
		must(t, c.CloseWrite())
		checkOpError(t, writer.wait(t), "write", syscall.EPIPE)
	})

	s.runPair(t, "CloseReadLeavesWriteOpen", func(t *testing.T, c, peer conn) {
		reader := blocked(t, func() error { return readByte(c) })
		must(t, c.CloseRead())
		checkEOF(t, reader.wait(t))
		checkEOF(t, readByte(c))
		checkCarries(t, c, peer)
	})
}

func (s Suite) testErrors(t *testing.T) {
	s.runPair(t, "AfterClose", func(t *testing.T, c, peer conn) {
		must(t, write(peer, []byte("unread")))
		must(t, c.Close())
		checkOpError(t, readByte(c), "read", net.ErrClosed)
		checkOpError(t, write(c, []byte{0}), "write", net.ErrClosed)
		for _, f := range []func() error{c.Close, c.CloseRead, c.CloseWrite} {
			checkOpError(t, f(), "close", net.ErrClosed)
		}
		for _, f := range []func(time.Time) error{c.SetDeadline, c.SetReadDeadline, c.SetWriteDeadline} {
			checkOpError(t, f(past), "set", net.ErrClosed)
		}
		checkOpError(t, c.SetLinger(0), "set", net.ErrClosed)
	})

	s.runPair(t, "WriteAfterCloseWrite", func(t *testing.T, c, _ conn) {
		must(t, c.CloseWrite())
		checkOpError(t, write(c, []byte{0}), "write", syscall.EPIPE)
	})

	s.runPair(t, "WriteToClosedPeer", func(t *testing.T, c, peer conn) {
		must(t, peer.Close())
		checkOpError(t, flood(c), "write", syscall.EPIPE, syscall.ECONNRESET)
	})

	s.runPair(t, "PeerClosesUnderBlockedWrite", func(t *testing.T, c, peer conn) {
		writer := blocked(t, func() error { return flood(c) })
		must(t, peer.Close())
		checkOpError(t, writer.wait(t), "write", syscall.EPIPE, syscall.ECONNRESET)
	})

	s.runPair(t, "ResetIsNotEOF", func(t *testing.T, c, peer conn) {
		checkCarries(t, peer, c)
		reader := blocked(t, func() error { return readByte(c) })
		must(t, peer.SetLinger(0))
		must(t, peer.Close())
		checkOpError(t, reader.wait(t), "read", syscall.ECONNRESET)
	})

	s.runPair(t, "EmptyCallsAreNotEOF", func(t *testing.T, c, peer conn) {
		if n, err := peer.Read(nil); n != 0 || err != nil {
			t.Errorf("Read(nil) = %d, %v, want 0, nil", n, err)
		}
		reader := blocked(t, func() error { return readByte(peer) })
		must(t, write(c, nil))
		must(t, write(c, []byte{0}))
		must(t, reader.wait(t))
	})
}

// checkTimeout checks all that net/http and crypto/tls ask of a timeout.
func checkTimeout(t *testing.T, err error, op string) {
	t.Helper()
	checkOpError(t, err, op, os.ErrDeadlineExceeded)
	if e, ok := errors.AsType[*net.OpError](err); ok && (!e.Timeout() || !e.Temporary()) {
		t.Errorf("%q: Timeout is %t and Temporary is %t, want both true", err, e.Timeout(), e.Temporary())
	}
}

func (s Suite) testDeadlines(t *testing.T) {
	s.runPair(t, "WakeBlockedRead", func(t *testing.T, c, peer conn) {
		reader := blocked(t, func() error { return readByte(c) })
		must(t, c.SetReadDeadline(past))
		checkTimeout(t, reader.wait(t), "read")
		must(t, c.SetReadDeadline(time.Time{}))
		checkCarries(t, peer, c)
	})

	s.runPair(t, "WakeBlockedWrite", func(t *testing.T, c, _ conn) {
		writer := blocked(t, func() error { return flood(c) })
		must(t, c.SetWriteDeadline(past))
		checkTimeout(t, writer.wait(t), "write")
	})

	s.runPair(t, "ShortenUnderBlockedRead", func(t *testing.T, c, _ conn) {
		must(t, c.SetReadDeadline(time.Now().Add(time.Hour)))
		reader := blocked(t, func() error { return readByte(c) })
		deadline := time.Now().Add(moment)
		must(t, c.SetReadDeadline(deadline))
		checkTimeout(t, reader.wait(t), "read")
		if early := time.Until(deadline); early > 0 {
			t.Errorf("Read timed out %v early", early)
		}
	})

	s.runPair(t, "ReplacedOnesDoNotFire", func(t *testing.T, c, peer conn) {
		for _, later := range []time.Time{{}, time.Now().Add(time.Hour), time.Now().AddDate(1000, 0, 0)} {
			must(t, c.SetDeadline(time.Now().Add(moment/4)))
			must(t, c.SetDeadline(later))
			reader := blocked(t, func() error { return readByte(c) })
			must(t, write(peer, []byte{0}))
			must(t, reader.wait(t))
		}
	})

	s.runPair(t, "ExpiredReadKeepsWaitingData", func(t *testing.T, c, peer conn) {
		data := payload(0, 100)
		must(t, write(peer, data))
		must(t, expect(c, data[:1]))
		must(t, c.SetReadDeadline(past))
		checkTimeout(t, readByte(c), "read")
		must(t, c.SetReadDeadline(time.Time{}))
		must(t, expect(c, data[1:]))
	})

	s.runPair(t, "TimedOutWriteCountsExactly", func(t *testing.T, c, peer conn) {
		var sent []byte
		for i, timeouts := 0, 0; timeouts < 3; i++ {
			if len(sent) > 1<<30 {
				t.Fatal("Write never blocks, though the peer does not read")
			}
			data := payload(i, 1<<20-1)
			must(t, c.SetWriteDeadline(time.Now().Add(moment)))
			n, err := c.Write(data)
			sent = append(sent, data[:n]...)
			if err != nil {
				checkTimeout(t, err, "write")
				timeouts++
			}
		}

		// The stream goes on from the last byte reported.
		must(t, c.SetWriteDeadline(time.Time{}))
		tail := []byte("tail")
		writer := start(func() error { return errors.Join(write(c, tail), c.CloseWrite()) })
		must(t, expectAll(peer, append(sent, tail...)))
		must(t, writer.wait(t))
	})
}
