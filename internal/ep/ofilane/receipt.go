package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/wire"
)

// receiptBytes is how much may come by a control socket before the peer is told at once.
const receiptBytes = leastLog / 4

// A receipt tells the peer what has come by a control socket, so that it can empty its log.
type receipt struct {
	bytes int // since the last
	late  bool
}

func (r *receipt) note(size int) { r.bytes += size + entryOverhead }
func (r *receipt) owed() bool    { return r.bytes > 0 }
func (r *receipt) due() bool     { return r.late || r.bytes >= receiptBytes }
func (r *receipt) expire()       { r.late = r.owed() }
func (r *receipt) sent()         { *r = receipt{} }

// sendReceipt sends one if it is due. None waits behind another, so a peer that reads nothing makes none pile up.
func (l *Lane) sendReceipt() {
	switch out := l.sockets.written.out; {
	case !l.receipt.owed() || out.Backlog() > 0:
	case l.receipt.due():
		out.Send(wire.Notice{Kind: wire.NoticeReceived, Count: l.endpoint.Received()})
		l.receipt.sent()
		l.receiptTimer.Stop()
	case !l.receiptTimer.IsSet():
		l.receiptTimer.Within(ackDelay)
	}
}

func (l *Lane) tickReceipt() {
	l.receipt.expire()
	l.slot.MarkDirty()
}

func (l *Lane) onReceipt(received uint64) error {
	if received > l.endpoint.Packed() {
		return wire.Violation("it has received %d messages, and %d were sent", received, l.endpoint.Packed())
	}
	l.delivery.noteRead(received)
	l.doubtFabric()
	return nil
}
