package bench

import (
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const bulkSize = 1 << 20

// besideBulk makes round trips on one connection, while others stream to the
// same listener. The streams run until the session closes them, because a
// pause would let in many quick round trips and spoil the median.
func besideBulk(streams int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		// Every dial comes first, so that none has to compete with the streams.
		trips, err := repeat(1, math.MaxInt, func() (func() error, error) {
			c, err := s.dialMixed(wantEcho)
			return roundTrip(c, s.spec), err
		})
		if err != nil {
			return nil, err
		}
		conns := make([]net.Conn, streams)
		for i := range conns {
			if conns[i], err = s.dialMixed(wantSink); err != nil {
				return nil, err
			}
		}

		var written atomic.Int64
		var started sync.WaitGroup
		started.Add(streams)
		ended := make(chan error, streams)
		buf := payload(bulkSize)
		for _, c := range conns {
			go func() {
				_, err := c.Write(buf)
				started.Done()
				for err == nil {
					written.Add(bulkSize)
					_, err = c.Write(buf)
				}
				ended <- err
			}()
		}
		started.Wait()

		return func(d time.Duration) (sample, error) {
			before := written.Load()
			result, err := trips(d)
			result.bulk = written.Load() - before
			if err == nil && len(ended) > 0 {
				err = fmt.Errorf("a stream ended early: %w", <-ended)
			}
			return result, err
		}, nil
	}
}

func (s *session) dialMixed(want byte) (net.Conn, error) {
	c, err := s.dial()
	if err == nil {
		_, err = c.Write([]byte{want})
	}
	return c, err
}
