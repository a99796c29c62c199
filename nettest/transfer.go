package nettest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
)

const (
	// window is what a peer that is not reading must have room for.
	window = 256 << 10
	// largest is the most that a window grows to.
	largest = 4 << 20
	// header is the part of a fabricnet message that is not payload.
	header = 32
)

// boundaries returns, in order, the sizes at which a write just fits, or just
// overflows, one of fabricnet's messages, rings or windows.
func boundaries() []int {
	edges := []int{2}
	for _, inject := range []int{80, 128, 255, 256} {
		edges = append(edges, inject-header, inject)
	}
	for _, buffer := range []int{2 << 10, 4 << 10, 8 << 10, 16 << 10, 64 << 10, 128 << 10, 256 << 10} {
		edges = append(edges, buffer-header, buffer)
		for _, slots := range []int{4, 8, 16} {
			edges = append(edges, slots*(buffer-header))
		}
	}
	// Credit is returned at half of the first window, which then doubles.
	for w := 384 << 10 / 2; w < largest; w *= 2 {
		edges = append(edges, w)
	}
	edges = append(edges, largest)

	var sizes []int
	for _, edge := range edges {
		sizes = append(sizes, edge-1, edge, edge+1)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func (s Suite) testTransfer(t *testing.T) {
	sizes := boundaries()
	small := sizes[:slices.Index(sizes, window)+1]

	// Each write finds the rings empty, at whatever size they have grown to.
	s.runPair(t, "BoundariesInTurn", func(t *testing.T, from, to conn) {
		for i, size := range sizes {
			writer := start(func() error { return write(from, payload(i, size)) })
			must(t, expect(to, payload(i, size)))
			must(t, writer.wait(t))
			from, to = to, from
		}
	})

	// Each write finds the rings wherever the one before left them.
	s.runPair(t, "BoundariesBothWaysAtOnce", func(t *testing.T, client, server conn) {
		var calls []call
		for seed, c := range []conn{client, server} {
			calls = append(calls, start(func() error {
				for i, size := range small {
					if err := write(c, payload(2*i+seed, size)); err != nil {
						return err
					}
				}
				return c.CloseWrite()
			}), start(func() error {
				for i, size := range small {
					if err := expect(c, payload(2*i+1-seed, size)); err != nil {
						return err
					}
				}
				return expectAll(c, nil)
			}))
		}
		for _, c := range slices.Backward(calls) {
			must(t, c.wait(t))
		}
	})

	// Each write finds a new connection's rings, and nobody reading.
	t.Run("BoundariesReadAfterClose", func(t *testing.T) {
		ln := s.listen(t)
		for i, size := range small {
			client, server := s.dial(t, ln), accept(t, ln)
			must(t, write(client, payload(i, size)))
			must(t, client.Close())
			must(t, expectAll(server, payload(i, size)))
			must(t, server.Close())
		}
	})

	for _, piece := range []int{16, 1000, window} {
		s.runPair(t, fmt.Sprintf("WindowInWritesOf%d", piece), func(t *testing.T, client, server conn) {
			for seed, c := range []conn{client, server} {
				for p := range slices.Chunk(payload(seed, window), piece) {
					must(t, write(c, p))
				}
			}
			must(t, expect(server, payload(0, window)))
			must(t, expect(client, payload(1, window)))
		})
	}

	s.runPair(t, "FullWindowLeavesOtherDirectionOpen", func(t *testing.T, c, peer conn) {
		stuck := blocked(t, func() error { return flood(c) })
		data := payload(1, largest+1)
		writer := start(func() error { return errors.Join(write(peer, data), peer.CloseWrite()) })
		must(t, expectAll(c, data))
		must(t, writer.wait(t))
		must(t, c.Close())
		checkOpError(t, stuck.wait(t), "write", net.ErrClosed)
	})

	s.runPair(t, "WriteDoesNotKeepItsBuffer", func(t *testing.T, c, peer conn) {
		data := payload(0, 2<<20)
		writer := start(func() error {
			buf := make([]byte, 100_000)
			for p := range slices.Chunk(data, len(buf)) {
				if err := write(c, buf[:copy(buf, p)]); err != nil {
					return err
				}
				clear(buf)
			}
			return c.Close()
		})
		must(t, expectAll(peer, data))
		must(t, writer.wait(t))
	})

	s.runPair(t, "WritesDoNotInterleave", func(t *testing.T, c, peer conn) {
		// A record repeats one byte, the index of its length. The longest
		// overflows the first window, so its Write waits midway.
		const rounds = 4
		var records [][]byte
		var writers []call
		for i, length := range []int{10, 3000, 70_000, 1 << 20} {
			record := bytes.Repeat([]byte{byte(i)}, length)
			records = append(records, record)
			writers = append(writers, start(func() (err error) {
				for n := 0; n < rounds && err == nil; n++ {
					err = write(c, record)
				}
				return err
			}))
		}
		for range rounds * len(records) {
			var kind [1]byte
			_, err := io.ReadFull(peer, kind[:])
			must(t, err)
			if int(kind[0]) >= len(records) {
				t.Fatalf("read the byte %d, which nobody wrote", kind[0])
			}
			must(t, expect(peer, records[kind[0]][1:]))
		}
		for _, w := range writers {
			must(t, w.wait(t))
		}
	})
}

const seeds = 1 << 10

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, largest+1+seeds)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return b
})

// payload returns read-only bytes that have no period and differ by seed, so
// that a stale, repeated or misplaced buffer cannot pass for the right one.
func payload(seed, size int) []byte { return noise()[seed%seeds:][:size:size] }

// expect reads len(want) bytes and compares their checksum with want's.
func expect(r io.Reader, want []byte) error {
	sum := crc32.NewIEEE()
	if n, err := io.CopyN(sum, r, int64(len(want))); err != nil {
		return fmt.Errorf("after %d of %d bytes: %w", n, len(want), err)
	}
	if got, sent := sum.Sum32(), crc32.ChecksumIEEE(want); got != sent {
		return fmt.Errorf("%d bytes arrived with the checksum %08x, want %08x", len(want), got, sent)
	}
	return nil
}

// expectAll is expect for all that is left of the stream.
func expectAll(r io.Reader, want []byte) error {
	if err := expect(r, want); err != nil {
		return err
	}
	n, err := r.Read(make([]byte, 1))
	if n != 0 || err == nil {
		return fmt.Errorf("the stream goes on after all %d bytes", len(want))
	}
	if err != io.EOF { //nolint:errorlint // It must be bare.
		return fmt.Errorf("after all %d bytes, want a bare EOF: %w", len(want), err)
	}
	return nil
}
