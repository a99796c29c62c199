package check

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/fabricnet/fabricnet"
)

// A Step tests one promise.
type Step struct {
	Name string
	run  func(*Client, context.Context) error
}

// Steps lists every step, simplest first.
var Steps = []Step{
	{"messages of many sizes come back intact", (*Client).sizes},
	{"a reply follows a half-close", (*Client).halfClose},
	{"Close delivers all to a slow reader", (*Client).slowReader},
	{"16 connections work both ways at once", (*Client).crowd},
	{"a read deadline fires and can be cleared", (*Client).readDeadline},
	{"a timed-out Write reports what it sent", (*Client).writeDeadline},
	{"a reset is not taken for EOF", (*Client).reset},
}

// pause is long enough for buffers to fill, and for a waiting call to sleep.
const pause = 200 * time.Millisecond

// sizes tries the neighbours of each power of two, where buffers end.
func (cl *Client) sizes(ctx context.Context) error {
	return cl.call(ctx, request{Op: opEcho}, func(c *fabricnet.Conn, seed uint64) error {
		for power := int64(2); power < int64(min(cl.Size, 4<<20)); power *= 2 {
			for size := power - 1; size <= power+1; size++ {
				seed++
				message, _ := io.ReadAll(payload(seed, size)) // The generator does not fail.
				if err := exchange(c, bytes.NewReader(message), seed, size); err != nil {
					return fmt.Errorf("message of %d bytes: %w", size, err)
				}
			}
		}
		size := int64(cl.Size)
		if err := exchange(c, payload(seed, size), seed, size); err != nil {
			return err
		}
		return finish(c, seed, 0)
	})
}

func (cl *Client) halfClose(ctx context.Context) error {
	return cl.call(ctx, request{Op: opDigest}, func(c *fabricnet.Conn, seed uint64) error {
		sum := sha256.New()
		if _, err := io.Copy(c, io.TeeReader(payload(seed, int64(cl.Size)), sum)); err != nil {
			return err
		}
		if err := c.CloseWrite(); err != nil {
			return err
		}
		got, err := io.ReadAll(io.LimitReader(c, 2*sha256.Size))
		if want := sum.Sum(nil); err == nil && !bytes.Equal(got, want) {
			err = fmt.Errorf("sent data with checksum %x, but the server got %x", want, got)
		}
		return err
	})
}

func (cl *Client) slowReader(ctx context.Context) error {
	// The small one fits the window, so the server closes before the first Read.
	for _, size := range []int64{int64(min(cl.Size, 64<<10)), int64(cl.Size)} {
		err := cl.call(ctx, request{Op: opSend, Size: size}, func(c *fabricnet.Conn, seed uint64) error {
			time.Sleep(pause)
			return verify(c, seed, size)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (cl *Client) crowd(ctx context.Context) error {
	const conns = 16
	size := int64(max(cl.Size/conns, 1))
	done := make(chan error)
	for range conns {
		go func() {
			done <- cl.call(ctx, request{Op: opEcho}, func(c *fabricnet.Conn, seed uint64) error {
				if err := exchange(c, payload(seed, size), seed, size); err != nil {
					return err
				}
				return finish(c, seed, 0)
			})
		}()
	}
	var first error
	for range conns {
		first = cmp.Or(first, <-done)
	}
	return first
}

func (cl *Client) readDeadline(ctx context.Context) error {
	return cl.call(ctx, request{Op: opEcho}, func(c *fabricnet.Conn, seed uint64) error {
		deadline := time.Now().Add(pause)
		if err := c.SetReadDeadline(deadline); err != nil {
			return err
		}
		_, err := c.Read(make([]byte, 1))
		if err := expired(err, deadline); err != nil {
			return err
		}
		if err := c.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
		if err := exchange(c, payload(seed, 64), seed, 64); err != nil {
			return err
		}
		return finish(c, seed, 0)
	})
}

// writeDeadline leaves the echo unread, so that the windows fill and Write blocks.
func (cl *Client) writeDeadline(ctx context.Context) error {
	return cl.call(ctx, request{Op: opEcho}, func(c *fabricnet.Conn, seed uint64) error {
		deadline := time.Now().Add(pause)
		if err := c.SetWriteDeadline(deadline); err != nil {
			return err
		}
		sent, err := io.Copy(c, payload(seed, math.MaxInt64))
		if err := expired(err, deadline); err != nil {
			return err
		}
		return finish(c, seed, sent)
	})
}

func (cl *Client) reset(ctx context.Context) error {
	return cl.call(ctx, request{Op: opReset}, func(c *fabricnet.Conn, _ uint64) error {
		// Systems differ in the errno, so any failure of the peer's making will do.
		n, err := c.Read(make([]byte, 1))
		if err == nil || errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return fmt.Errorf("want a reset, but Read returned %d, %s", n, fmt.Sprint(err))
		}
		return nil
	})
}
