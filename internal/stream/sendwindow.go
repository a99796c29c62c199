package stream

import (
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A sendWindow is the sending half of a stream's flow control.
type sendWindow struct {
	sent uint64
	// The peer has said these.
	consumed uint64
	size     int
	flowing  bool

	// saidBlocked is what position was when the peer was last told of a full window.
	saidBlocked uint64
}

func (w *sendWindow) unread() int { return int(w.sent - w.consumed) }

// room returns what may be sent, given the stream's share of the endpoint's pool and what is left of that.
func (w *sendWindow) room(share, credit int) int {
	size := w.size
	if !w.flowing {
		size = min(size, share)
	}
	return max(min(size-w.unread(), credit), wire.Floor-w.unread(), 0)
}

// take counts a payload, and returns the flags that say what it draws on.
func (w *sendWindow) take(n int) (flags uint8) {
	if w.sent += uint64(n); n > 0 && w.unread() > wire.Floor {
		return wire.FlagPooled
	}
	return 0
}

// position changes whenever a full window may have another cause.
func (w *sendWindow) position() uint64 { return w.sent + w.consumed }

func (w *sendWindow) mustSayBlocked() bool { return w.saidBlocked != w.position() }
func (w *sendWindow) sayBlocked()          { w.saidBlocked = w.position() }

// update takes the state of the peer's window from a frame.
func (w *sendWindow) update(h wire.FrameHeader) error {
	if h.Consumed < w.consumed || h.Consumed > w.sent {
		return wire.Violation("it has read %d bytes after %d, and %d were sent", h.Consumed, w.consumed, w.sent)
	}
	w.consumed, w.size, w.flowing = h.Consumed, h.Window, h.Flags&wire.FlagFlowing != 0
	return nil
}
