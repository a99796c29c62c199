package check

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/fabricnet/fabricnet"
)

// exchange sends src, which holds a payload, while it reads the echo.
func exchange(c *fabricnet.Conn, src io.Reader, seed uint64, size int64) error {
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(c, src)
		sent <- err
	}()
	if err := verify(io.LimitReader(c, size), seed, size); err != nil {
		return err // The caller's abort ends the goroutine.
	}
	return <-sent
}

// finish half-closes c, and expects the payload that is still to come back.
func finish(c *fabricnet.Conn, seed uint64, size int64) error {
	if err := c.CloseWrite(); err != nil {
		return err
	}
	return verify(c, seed, size)
}

// verify reads r to its end, and expects exactly one payload.
func verify(r io.Reader, seed uint64, size int64) error {
	got, want := sha256.New(), sha256.New()
	n, err := io.Copy(got, r)
	if err != nil {
		return fmt.Errorf("after %d of %d bytes: %w", n, size, err)
	}
	if n != size {
		return fmt.Errorf("EOF after %d bytes, not %d", n, size)
	}
	_, _ = io.Copy(want, payload(seed, size)) // Neither of them fails.
	if !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
		return fmt.Errorf("damaged data: %d bytes have checksum %x, not %x", n, got.Sum(nil), want.Sum(nil))
	}
	return nil
}

// expired expects err to be a timeout that came no sooner than deadline.
func expired(err error, deadline time.Time) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.Join(errors.New("the call ended, but not in a timeout"), err)
	}
	if early := time.Until(deadline); early > 0 {
		return fmt.Errorf("the timeout came %v early", early)
	}
	return nil
}
