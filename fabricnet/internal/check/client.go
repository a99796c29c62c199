package check

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/fabricnet/fabricnet"
)

// A Client runs steps against the server at Address.
type Client struct {
	Config  fabricnet.Config
	Address string
	Size    int           // of the largest transfer
	Timeout time.Duration // of a step

	info fabricnet.Info
}

// Connect returns the server's description of its host. Steps then use only
// the provider that it took, so that none passes on another.
func (cl *Client) Connect(ctx context.Context) (about string, err error) {
	err = cl.Run(ctx, Step{run: func(cl *Client, ctx context.Context) error {
		return cl.call(ctx, request{Op: opAbout}, func(c *fabricnet.Conn, _ uint64) error {
			cl.info = c.Info()
			got := make([]byte, len(magic))
			if _, err := io.ReadFull(c, got); err != nil {
				return err
			}
			if !bytes.Equal(got, magic[:]) {
				return fmt.Errorf("unexpected answer %q", got)
			}
			text, err := io.ReadAll(io.LimitReader(c, 64<<10))
			about = string(text)
			return err
		})
	}})
	if errors.Is(err, fabricnet.ErrMemoryLimit) {
		return "", err
	}
	if err != nil {
		return "", fmt.Errorf("%w (the server must be this version's 'fabricnet check --listen', with a provider in common)", err)
	}
	cl.Config.Providers = []string{cl.info.Provider}
	return about, nil
}

// Info tells what carried Connect.
func (cl *Client) Info() fabricnet.Info { return cl.info }

// Run runs one step.
func (cl *Client) Run(ctx context.Context, step Step) error {
	ctx, cancel := context.WithTimeout(ctx, cl.Timeout)
	defer cancel()
	err := step.run(cl, ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("not finished after %v (see --timeout): %w", cl.Timeout, err)
	}
	return err
}

// call sends req with a fresh seed on a new connection, and passes both to f.
// A stall ends in Close and not in a deadline, since deadlines are under test.
func (cl *Client) call(ctx context.Context, req request, f func(c *fabricnet.Conn, seed uint64) error) error {
	conn, err := (&fabricnet.Dialer{Config: cl.Config}).DialContext(ctx, "tcp", cl.Address)
	if err != nil {
		return err
	}
	c := conn.(*fabricnet.Conn)
	defer context.AfterFunc(ctx, func() { abort(c) })()

	req.Magic, req.Seed = magic, rand.Uint64()
	if err = binary.Write(c, binary.BigEndian, req); err == nil {
		err = f(c, req.Seed)
	}
	if err != nil {
		abort(c)
		return fmt.Errorf("%w (%+v)", err, c.Stats())
	}
	return c.Close()
}
