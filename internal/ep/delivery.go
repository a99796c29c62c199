package ep

import "cmp"

// A program may exit as soon as Write or Close returns. So those wait until the link's
// frames have got to where they no longer depend on this process.

// Sent reports whether Write may return. Otherwise [Stream.Moved] is called when that may have changed.
func (l *Link) Sent() bool {
	if l.closed && !l.finished || !l.e.IsOpen() || l.e.lane.Has(l.lastPayload, Sent) {
		return true
	}
	l.e.Shard().Poll() // The send has often completed already.
	return l.has(l.lastPayload, Sent)
}

// Finished is Sent for Close and CloseWrite.
func (l *Link) Finished() bool {
	finished := l.has(l.lastPayload, Safe) && l.has(cmp.Or(l.fin, AllFrames), Ending)
	if delete(l.e.countingOnExit, l); finished && l.fin == 0 && !l.closed {
		l.e.countingOnExit[l] = true
	}
	return finished
}

// CountsOnExit reports whether a link has [Link.Finished] with the end of its stream unpacked. The
// lane must then go on having [AllFrames].
func (e *Endpoint) CountsOnExit() bool { return len(e.countingOnExit) > 0 }

func (l *Link) has(upTo uint64, stage Stage) bool {
	e := l.e
	if e.state == ended || l.closed && !l.finished || e.lane.Has(upTo, stage) {
		return true
	}
	if !l.awaitsLane {
		l.awaitsLane = true
		e.awaitingLane = append(e.awaitingLane, l)
	}
	e.lane.Hurry(upTo, stage)
	return false
}

// NoteMoved says that the lane's messages have got further.
func (e *Endpoint) NoteMoved() {
	for _, l := range e.awaitingLane {
		l.awaitsLane = false
		l.stream.Moved()
	}
	clear(e.awaitingLane)
	e.awaitingLane = e.awaitingLane[:0]
	e.endIfDone()
}

// lastStage is how far the last messages must get before the endpoint ends. With spares, a socket's path may die while another lives.
func (e *Endpoint) lastStage() Stage {
	if e.failover.spares {
		return Arrived
	}
	return Safe
}

// endIfDone ends a retired endpoint once that can lose nothing.
func (e *Endpoint) endIfDone() {
	switch {
	case !e.retired || len(e.links) > 0 || e.state == ended:
	case e.lane.Has(e.owed, e.lastStage()):
		e.End(ErrHungUp)
	default:
		e.idleTimer.Reset(orphanLimit)
		e.lane.Hurry(e.owed, e.lastStage())
	}
}
