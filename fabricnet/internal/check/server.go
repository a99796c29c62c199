// Package check tests the promises of a connection between two processes.
//
// Each connection starts with a request, which names one thing for the server
// to do. Payloads come from a seeded generator, so that the client knows the
// checksum to expect without holding the data.
package check

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/fabricnet/fabricnet"
)

// magic changes whenever client and server must be upgraded together.
var magic = [8]byte{'f', 'n', 'c', 'h', 'e', 'c', 'k', '1'}

type op uint8

const (
	opAbout  op = iota // send magic and a description of the host
	opEcho             // send back what arrives, until EOF
	opDigest           // read until EOF, and then send its checksum
	opSend             // send Size bytes from Seed, and close at once
	opReset            // reset the connection
)

type request struct {
	Magic [8]byte
	Op    op
	Seed  uint64
	Size  int64
}

// Serve answers one of a Client's connections, and closes it.
func Serve(ctx context.Context, c *fabricnet.Conn, about string) error {
	defer c.Close()
	defer context.AfterFunc(ctx, func() { abort(c) })()

	var req request
	_ = c.SetReadDeadline(time.Now().Add(time.Minute)) // If c has ended, Read says so.
	if err := binary.Read(c, binary.BigEndian, &req); err != nil {
		return fmt.Errorf("no request from 'fabricnet check': %w", err)
	}
	_ = c.SetReadDeadline(time.Time{})
	if req.Magic != magic {
		return errors.New("not a request from this version of 'fabricnet check'")
	}

	var err error
	switch req.Op {
	case opAbout:
		_, err = c.Write(append(magic[:], about...))
	case opEcho:
		_, err = io.Copy(c, c)
	case opDigest:
		sum := sha256.New()
		if _, err = io.Copy(sum, c); err == nil {
			_, err = c.Write(sum.Sum(nil))
		}
	case opSend:
		_, err = io.Copy(c, payload(req.Seed, req.Size))
	case opReset:
		abort(c)
	default:
		err = fmt.Errorf("unknown request %d", req.Op)
	}
	return err
}

func abort(c *fabricnet.Conn) {
	_ = c.SetLinger(0) // Both fail only if c has ended already.
	_ = c.Close()
}

// payload returns size bytes that depend on seed alone.
func payload(seed uint64, size int64) io.Reader {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	return io.LimitReader(rand.NewChaCha8(key), size)
}
