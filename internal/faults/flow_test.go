//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
)

// period is a prime, so that no ring or window lines up with the noise.
const period = 1<<20 - 3

// noise holds two periods, so that up to one can be sliced from anywhere.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return append(b, b...)
})

var errDamaged = errors.New("damaged data")

// A flow is one end's place in an endless stream of known bytes. Flows with
// different seeds differ, which exposes bytes that stray between connections.
type flow struct {
	seed int
	done int // bytes written or read
}

func (f *flow) peek(n int) []byte {
	return noise()[(f.seed%period*1021+f.done)%period:][:min(n, period)]
}

// write writes the next n bytes, in one call if they fit in a period.
func (f *flow) write(w io.Writer, n int) error {
	for n > 0 {
		m, err := w.Write(f.peek(n))
		f.done += m
		if err != nil {
			return err
		}
		n -= m
	}
	return nil
}

// read reads and checks the next n bytes. It passes on io.EOF as it is.
func (f *flow) read(r io.Reader, n int) error {
	buf := make([]byte, min(n, 64*kib))
	for n > 0 {
		m, err := r.Read(buf[:min(n, len(buf))])
		if !bytes.Equal(buf[:m], f.peek(m)) {
			return fmt.Errorf("%w in the %d bytes at offset %d", errDamaged, m, f.done)
		}
		f.done += m
		if err != nil {
			return err
		}
		n -= m
	}
	return nil
}

// drain reads and checks until an error, which it returns.
func (f *flow) drain(r io.Reader) error { return f.read(r, math.MaxInt) }

// finish reads the rest of a stream that must end in EOF after total bytes.
func (f *flow) finish(r io.Reader, total int) error {
	if err := f.drain(r); !errors.Is(err, io.EOF) || f.done != total {
		return fmt.Errorf("after %d of %d bytes: %w", f.done, total, err)
	}
	return nil
}
