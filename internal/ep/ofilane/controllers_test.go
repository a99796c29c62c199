package ofilane

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A path takes a round trip for each flight, and the time for its bytes.
func TestFlightFollowsThePath(t *testing.T) {
	const most = 512 << 10
	f, now := flight{limit: firstFlight}, time.Second
	clock := func() progress.Time { return now }
	settle := func(bytesPerSecond int, roundTrip time.Duration) int {
		for range 20 {
			var end uint64
			for !f.full() {
				end = f.add(1<<10, clock)
			}
			now += roundTrip + time.Duration(f.bytes())*time.Second/time.Duration(bytesPerSecond)
			f.land(end, clock, roundTrip, most)
			require.Zero(t, f.bytes())
		}
		return f.limit
	}
	require.Equal(t, most, settle(1e9, 10*time.Microsecond))
	require.Equal(t, 32<<10, settle(1e7, 0), "the last size that takes less than queueTime")
	require.Equal(t, leastFlight, settle(1e4, 0))
	require.Equal(t, most, settle(1e9, 100*time.Millisecond), "a long path is not a slow one")
}

func TestFlightReadsNoClockWhileItsBoundIsFarOff(t *testing.T) {
	f := flight{limit: firstFlight}
	for range 1000 {
		f.land(f.add(100, nil), nil, 0, 1<<20)
	}
	f.land(0, nil, 0, 1<<20) // Old news undoes nothing.
	require.Equal(t, [2]int{0, firstFlight}, [2]int{f.bytes(), f.limit})
}

func TestOnlyMessagesThatStandStillAreAStall(t *testing.T) {
	const now, path = time.Second, time.Millisecond
	var c course
	require.Equal(t, progress.Never, c.stallAt(path))
	c.watch(7, now)
	c.watch(7, now+time.Millisecond)
	require.Equal(t, now+stallTime+path, c.stallAt(path))
	require.False(t, c.stands(7), "their time is not up")

	c.suspect()
	require.True(t, c.stands(7))
	require.False(t, c.stands(8), "the poll after the suspicion has moved them")
	c.watch(8, 2*now)
	require.False(t, c.stands(8), "the suspicion has outlived a move")
	require.Equal(t, 2*now+stallTime, c.stallAt(0))

	c.suspect()
	c.relax()
	require.False(t, c.stands(8))
	require.Equal(t, progress.Never, c.stallAt(path))
}

func TestSpillEndsOnceThePeerHasCountedItsMark(t *testing.T) {
	var c course
	now := time.Second
	for range 300 { // The count wraps.
		now += time.Second
		c.spill(now)
		require.False(t, c.mayMark(now+firstHold-1))
		require.True(t, c.mayMark(now+firstHold))
		c.mark()
		require.False(t, c.noteMarks(c.marks-1, now))
		require.True(t, c.noteMarks(c.marks, now))
		require.Equal(t, byFabric, c.way)
	}

	c.spill(now)
	c.mark()
	c.spill(now)
	require.False(t, c.mayMark(now+time.Hour), "a paused peer got a second mark")
	require.False(t, c.noteMarks(c.marks, now), "frames have followed that mark on the socket")
	require.True(t, c.mayMark(now+time.Hour))
}

func TestSpillsThatFollowEachOtherLastLonger(t *testing.T) {
	var c course
	now := time.Second
	spillAfter := func(pause time.Duration) time.Duration {
		began := now + pause
		c.spill(began)
		now = c.holdUntil
		c.mark()
		c.noteMarks(c.marks, now)
		return now - began
	}
	for want := firstHold; want < 4*lastHold; want *= 2 {
		require.Equal(t, min(want, lastHold), spillAfter(relapse-1))
	}
	require.Equal(t, firstHold, spillAfter(relapse))
}

func TestSizerGrowsOnDemandAndShrinksOnlyAtAReview(t *testing.T) {
	s := sizer{size: ring.MinBuf, depth: ownReceives, maxSize: 128 << 10, maxDepth: 16}
	shape := func() [2]int { return [2]int{s.size, s.depth} }
	require.False(t, s.noteDemand(wire.Header{Want: ring.MinBuf}))

	require.True(t, s.noteDemand(wire.Header{Want: 256 << 10}))
	s.enlarge(1 << 30)
	require.Equal(t, [2]int{128 << 10, ownReceives}, shape())
	starved := wire.Header{Want: ring.MinBuf, Flags: wire.FlagStarved}
	require.True(t, s.noteDemand(starved))
	require.False(t, s.noteDemand(starved))
	s.enlarge(1 << 30)
	require.Equal(t, [2]int{128 << 10, 16}, shape())

	require.False(t, s.review(256<<10))
	require.Equal(t, [2]int{32 << 10, 8}, shape(), "it keeps within its share")
	require.True(t, s.review(1<<30))
	require.Equal(t, [2]int{ring.MinBuf, ownReceives}, shape())
}

// The peer may acknowledge any message that has been composed, even one that the provider has yet to get.
func TestSendRingFreesEachBufferOnceWhenNobodyNeedsIt(t *testing.T) {
	type state struct {
		message
		withProvider, freed bool
	}
	rapid.Check(t, func(t *rapid.T) {
		r := sendRing{buffers: new(buffers)}
		var all, sends []*state
		var number, acked uint64
		closed := false
		t.Repeat(map[string]func(*rapid.T){
			"compose": func(t *rapid.T) {
				if r.unposted.Buf != nil {
					t.Skip("a message waits for the provider")
				}
				s := &state{message: message{len: 100, seq: uint64(len(all) + 1)}, withProvider: true}
				if rapid.Bool().Draw(t, "frames") {
					number++
					s.framed, s.number = true, number
				}
				s.Buf = ring.NewBuf(nil, func(*ring.Buf) {
					require.False(t, s.freed, "it was freed twice")
					require.True(t, closed || !s.withProvider && (s.number == 0 || s.seq <= acked), "it was freed too soon")
					s.freed = true
				})
				all = append(all, s)
				r.add(s.message)
			},
			"post": func(t *rapid.T) {
				if r.unposted.Buf == nil {
					t.Skip("no message waits")
				}
				s, injected := all[len(all)-1], rapid.Bool().Draw(t, "injected")
				if s.withProvider = !injected; !injected {
					sends = append(sends, s)
				}
				r.notePosted(injected)
			},
			"complete": func(t *rapid.T) {
				if r.sends.Len() == 0 {
					t.Skip("no send is out")
				}
				i := rapid.IntRange(0, r.sends.Len()-1).Draw(t, "send")
				sends[int(r.completed)+i].withProvider = false
				r.complete(i)
			},
			"acknowledge": func(t *rapid.T) { acked = rapid.Uint64Range(acked, uint64(len(all))).Draw(t, "acked") },
			"": func(t *rapid.T) {
				r.acknowledge(acked)
				require.Equal(t, 100*r.kept.Len(), r.keptBytes)
				next, ok := r.after(r.acked)
				i := slices.IndexFunc(all, func(s *state) bool { return s.number != 0 && s.seq > acked })
				require.True(t, ok == (i >= 0) && (!ok || next.seq == all[i].seq), "a spill would begin at message %d", next.seq)
				if !slices.ContainsFunc(all, func(s *state) bool { return s.withProvider }) && !ok {
					require.Zero(t, r.kept.Len())
				}
			},
		})
		closed = true
		r.release()
		require.False(t, slices.ContainsFunc(all, func(s *state) bool { return !s.freed }), "a buffer has leaked")
	})
}
