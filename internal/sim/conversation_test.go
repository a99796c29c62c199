package sim_test

import (
	"bytes"
	"math"
	"net"
	"sync"
	"time"
)

// converse is one end's program. Both ends throw the same dice for what they have to agree on.
func (s *scenario) converse(a *actor, e *end) {
	defer e.close()
	if a.process.Dead() {
		return
	}
	agreed := newDice(s.seed ^ e.id.hash())
	largest := between(agreed, 1, 1<<20)
	if agreed.oneIn(4) && !s.crowded {
		largest = 1 << 20
	}
	if a.oneIn(4) {
		_ = e.conn.SetNoDelay(true) // The connection may have been closed by now.
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helper := &actor{newDice(a.Uint64()), a.key, a.process, &helpers}
	if a.oneIn(8) { // The program loses interest, whatever its other goroutines are doing.
		helper.spawn(a.process, func(a *actor) {
			a.sleep(between(a.dice, time.Microsecond, s.thinkTime+time.Millisecond))
			if a.oneIn(3) {
				e.abort()
			}
			e.close()
		})
	}

	if a.oneIn(4) { // The program expects much data, and says so at any time.
		helper.spawn(a.process, func(a *actor) {
			a.sleep(between(a.dice, time.Microsecond, 500*time.Millisecond))
			e.setReadBuffer(between(a.dice, 400<<10, 2<<20))
		})
	}

	switch style := agreed.IntN(8); {
	case style < 3:
		s.takeTurns(a, e, agreed, largest)
	case style == 3 && e.listening != nil:
		e.echo()
	default:
		if style == 3 {
			e.expectEcho()
		}
		helper.spawn(a.process, func(a *actor) { s.talk(a, e, largest) })
		for s.read(a, e, largest, math.MaxInt) {
		}
		if !e.sawEOF() {
			e.close()
		}
		return
	}
	e.close()
}

// takeTurns has one end write while the other reads, as in HTTP. Either may begin.
func (s *scenario) takeTurns(a *actor, e *end, agreed dice, largest int) {
	writing := agreed.oneIn(4) == (e.listening != nil)
	for range between(agreed, 1, 30) {
		left := between(agreed, 1, largest+1)
		for left > 0 {
			before := e.moved()
			if writing && !s.write(a, e, oneOf(a.dice, left, between(a.dice, 1+left/8, left+1))) || !writing && !s.read(a, e, largest, left) {
				return
			}
			left -= int(e.moved() - before)
		}
		writing = !writing
	}
}

// talk writes whatever the peer does, and then half-closes or closes.
func (s *scenario) talk(a *actor, e *end, largest int) {
	const enough = 6 << 20
	for n := between(a.dice, 1, 60) - 1; n > 0 && e.moved() < enough; n-- {
		if !s.write(a, e, between(a.dice, 1, largest+1)) {
			e.close()
			return
		}
	}
	if a.oneIn(4) {
		e.close()
	} else {
		e.closeWrite()
	}
}

// deadline returns none, mostly.
func deadline(a *actor) time.Time {
	if a.oneIn(10) {
		return time.Now().Add(between(a.dice, time.Microsecond, 10*time.Second))
	}
	return time.Time{}
}

// write makes one call of any kind, for size bytes at most. It reports whether the connection is still usable.
func (s *scenario) write(a *actor, e *end, size int) bool {
	s.think(a)
	c := e.conn
	return e.write(size, deadline(a), oneOf(a.dice,
		c.Write,
		c.Write,
		func(p []byte) (int, error) {
			n, err := c.WriteBuffers(&net.Buffers{p[:len(p)/3], nil, p[len(p)/3:]})
			return int(n), err
		},
		func(p []byte) (int, error) {
			return c.WriteFunc(len(p), func(buf []byte) int {
				a.sleep(0)
				return copy(buf, p)
			})
		},
		func(p []byte) (int, error) {
			source := bytes.NewReader(p)
			_, err := c.ReadFrom(source)
			return len(p) - source.Len(), err // A program would go on from where its source stands.
		},
	))
}

// read is like write, for limit bytes at most. It reports false at the end of the stream too.
func (s *scenario) read(a *actor, e *end, largest, limit int) bool {
	s.think(a)
	if len(e.reads) < 3 && a.oneIn(6) { // The peer's writes pile up meanwhile.
		a.sleep(time.Second)
	}
	size := min(between(a.dice, 1+largest/32, 1<<20), limit)
	return e.read(size, deadline(a), oneOf(a.dice, e.conn.Read, func(p []byte) (int, error) {
		return e.conn.ReadFunc(func(data []byte) int {
			a.sleep(0) // The connection may break or be closed while its buffer is lent.
			return copy(p, data)
		})
	}))
}
