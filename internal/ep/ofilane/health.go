package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

const (
	// A fabric is given up if it has not moved for fabricPatience, while so many receipts have come by
	// TCP. Adapters take up to 17 s to say so, and software never does. One receipt may be from before a pause.
	fabricPatience, leastReceipts = time.Second, 3

	// A path is given up after pulseProbes in a row have gone unanswered, which is enough to ask the
	// peer's process and then its kernel. They begin after a silence that grows with the time since the last message.
	pulseProbes, pulseEvery   = 4, 250 * time.Millisecond
	leastSilence, mostSilence = 500 * time.Millisecond, 15 * time.Second
)

// A doubt tells a fabric that has failed from a peer that is slow. It reads no clock.
type doubt struct {
	position uint64
	since    progress.Time
	receipts int
}

// confirmed takes a receipt, with how far the fabric has got, and reports whether that has failed.
func (d *doubt) confirmed(position uint64, now progress.Time, path time.Duration) bool {
	if d.since == 0 || position != d.position {
		*d = doubt{position: position, since: now}
	}
	d.receipts++
	return d.receipts >= leastReceipts && now-d.since >= fabricPatience+4*path
}

// A pulse notices a path that has died whole. It counts probes and not time, so a process that was itself paused blames nobody.
type pulse struct {
	sentAt progress.Time // when a message last went
	heard  progress.Time
	probes int
}

func (p *pulse) noteSent(now progress.Time) { p.sentAt = now }

// tick takes when the peer was last heard. It returns whether to probe or to give up, and when to tick again.
func (p *pulse) tick(now, heard progress.Time) (probe, dead bool, next time.Duration) {
	if heard > p.heard {
		p.heard, p.probes = heard, 0
	}
	if left := heard + min(max(heard-p.sentAt, leastSilence), mostSilence) - now; left > 0 {
		return false, false, left
	}
	p.probes++
	return p.probes <= pulseProbes, p.probes > pulseProbes, pulseEvery
}
