package bench

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/fabricnet/fabricnet"
)

// A Session is the client's side of one trial.
type Session struct {
	*Client
	Context   context.Context // ends with the trial, or when that stalls
	Size      int             // is the workload's
	Transport Transport
	Host      string // is the server's

	address string
	held    closerSet
}

// Dial returns a connection that is closed with the session at the latest.
func (s *Session) Dial() (c net.Conn, err error) {
	switch s.Transport {
	case ViaFabric:
		c, err = (&fabricnet.Dialer{Config: s.Config}).DialContext(s.Context, "tcp", s.address)
	case ViaTCP:
		c, err = new(net.Dialer).DialContext(s.Context, "tcp", s.address)
	case ViaUnix:
		c, err = new(net.Dialer).DialContext(s.Context, "unix", s.address)
	}
	if err != nil {
		return nil, err
	}
	s.Hold(c)
	if info, ok := fabricnet.InfoOf(c); ok && s.Provider != "" && info.Provider != s.Provider {
		return nil, fmt.Errorf("a connection took %s, and the first took %s %v: name one in --providers",
			info.Provider, s.Provider, skips(info, nil))
	}
	return c, nil
}

// Hold has c closed with the session, ahead of whatever was held before it.
func (s *Session) Hold(c io.Closer) { s.held.add(c) }

// Release closes c before the session ends, and forgets it.
func (s *Session) Release(c io.Closer) { s.held.release(c) }

// Time warms up with load, and then meters a second call of it.
func (s *Session) Time(load Load) (Sample, error) {
	if _, err := load(s.Duration / 5); err != nil {
		return Sample{}, err
	}
	return s.Meter(load)
}

// Meter calls load once, and adds what both processes used meanwhile to its sample.
func (s *Session) Meter(load Load) (Sample, error) {
	before, err := s.usage()
	if err != nil {
		return Sample{}, err
	}
	sample, err := load(s.Duration)
	if err != nil {
		return Sample{}, err
	}
	after, err := s.usage()
	sample.Usage = after.plus(-1, before)
	return sample, err
}

// Ask calls the workload's Answer in the server, and decodes the result into the
// value that answer points to.
func (s *Session) Ask(answer any) error {
	return s.server.call(request{Op: opAsk}, &reply{Answer: answer})
}
