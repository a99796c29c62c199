package stream

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestRoomIsTheLeastOfWindowShareAndCreditAndNeverBelowTheFloor(t *testing.T) {
	const k = 1 << 10
	for name, c := range map[string]struct {
		flowing                   bool
		sent, share, credit, want int
	}{
		"the window":      {false, 100 * k, plenty, plenty, 400 * k},
		"the share":       {false, 100 * k, 150 * k, plenty, 50 * k},
		"flowing":         {true, 100 * k, 0, plenty, 400 * k},
		"the credit":      {true, 100 * k, plenty, k, k},
		"the floor":       {false, k, 0, 0, wire.Floor - k},
		"a smaller share": {false, 100 * k, 50 * k, plenty, 0},
	} {
		w := sendWindow{size: 500 * k, flowing: c.flowing}
		assert.Equal(t, c.sent > wire.Floor, w.take(c.sent) == pooled, name)
		assert.Equal(t, c.want, w.room(c.share, c.credit), name)
	}
}

// A path is one direction's two windows, with the frames on their way between them.
type path struct {
	t                      *rapid.T
	out                    sendWindow
	in                     receiveWindow
	backlog, share, credit int
	frames                 []pathFrame
	answers                []wire.FrameHeader
}

type pathFrame struct {
	flags uint8
	size  int
}

// send sends up to most bytes, or else says that it is blocked. It and the other moves report whether they have done anything.
func (p *path) send(most int) bool {
	n := min(p.backlog, most, p.out.room(p.share, p.credit))
	f := pathFrame{p.out.take(n), n}
	if f.flags == pooled {
		require.LessOrEqual(p.t, n, p.credit, "the pool is overdrawn")
		p.credit -= n
	}
	if p.backlog -= n; n == 0 {
		if p.backlog == 0 || !p.out.mustSayBlocked() {
			return false
		}
		p.out.sayBlocked()
		f.flags = blocked
	}
	p.frames = append(p.frames, f)
	return true
}

func (p *path) arrive() bool {
	if len(p.frames) == 0 {
		return false
	}
	require.NoError(p.t, p.in.accept(wire.FrameHeader{Flags: p.frames[0].flags}, p.frames[0].size))
	p.frames = p.frames[1:]
	return true
}

func (p *path) read(most int) bool {
	n := min(most, p.in.unread())
	p.in.consume(n)
	return n > 0
}

func (p *path) answer(anyway bool) bool {
	if anyway = anyway || p.in.due(); anyway {
		p.answers = append(p.answers, p.in.stamp())
	}
	return anyway
}

func (p *path) hear() bool {
	if len(p.answers) == 0 {
		return false
	}
	require.NoError(p.t, p.out.update(p.answers[0]))
	p.answers = p.answers[1:]
	return true
}

// settle goes on until nothing more happens, with a reader that takes so much at a time.
func (p *path) settle(reads int) {
	for p.send(plenty) || p.arrive() || p.answer(false) || p.hear() || p.read(reads) {
	}
}

func TestHonestWindowsNeitherViolateNorStall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := &path{t: t, in: newReceiveWindow(defaultWindow, false)}
		some := func() int { return rapid.IntRange(1, 8).Draw(t, "n") << rapid.IntRange(0, 20).Draw(t, "shift") }
		t.Repeat(map[string]func(*rapid.T){
			"write":  func(*rapid.T) { p.backlog += some() },
			"grant":  func(*rapid.T) { p.share, p.credit = some(), p.credit+some() },
			"resize": func(*rapid.T) { p.in.resize(WindowFor(some())) },
			"send":   func(*rapid.T) { p.send(some()) },
			"arrive": func(*rapid.T) { p.arrive() },
			"read":   func(*rapid.T) { p.read(some()) },
			"answer": func(t *rapid.T) { p.answer(rapid.Bool().Draw(t, "with data")) },
			"hear":   func(*rapid.T) { p.hear() },
			"fill":   func(*rapid.T) { p.settle(0) },
		})
		p.settle(some() + wire.Floor/2)
		require.Zero(t, p.backlog, "the writer is stuck, though the reader reads")

		p.in.resize(defaultWindow)
		p.backlog, p.share, p.credit = 4<<20, plenty, plenty
		p.settle(0)
		require.Zero(t, p.backlog, "a reader that has stopped takes less than 4 MiB")
	})
}

func TestWindowReopensByTheFifthAndWithEveryFrame(t *testing.T) {
	const fifth = defaultWindow / 5
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(2*fifth))
		p.read(fifth - 1)
		require.Empty(t, p.sent())
		p.read(1)
		p.read(60)
		p.write(pattern(1))
		assert.Equal(t, []wire.FrameHeader{{Window: defaultWindow, Consumed: fifth}, {Window: defaultWindow, Consumed: fifth + 60}}, p.sent())
	})
}

func TestReaderThatKeepsUpWithABlockedPeerIsFlowing(t *testing.T) {
	for name, readsFirst := range map[string]bool{"it reads after BLOCKED has come": false, "it reads before": true} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				read := func() { start(s.Read, make([]byte, 32<<10)) }
				if readsFirst {
					read()
				}
				p.locked(func() { p.put(0, pattern(wire.Floor)); p.put(blocked, nil) })
				if !readsFirst {
					read()
				}
				require.Equal(t, []wire.FrameHeader{{Flags: wire.FlagFlowing, Window: defaultWindow, Consumed: wire.Floor}}, p.sent())

				p.send(0, noise)
				p.send(blocked, noise)
				p.write(pattern(1))
				assert.Equal(t, []int{0}, p.flags(), "it has fallen behind")
			})
		})
	}
}

func TestCloseReadKeepsTheWindowOpen(t *testing.T) {
	scripted(t, Config{ReadBuffer: window}, func(t *testing.T, p *script, s *Stream) {
		p.send(0, pattern(window))
		require.NoError(t, s.CloseRead())
		p.send(0, pattern(window))
		assert.Equal(t, []wire.FrameHeader{{Window: window, Consumed: window}, {Window: window, Consumed: 2 * window}}, p.sent())
		assert.Equal(t, result{0, io.EOF}, resultOf(s.Read(make([]byte, 1))))
	})
}
