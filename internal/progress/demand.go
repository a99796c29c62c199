package progress

// demand learns how a shard is used: whether one caller polls it over and over,
// or many wait on it at once. It reads no clock.
type demand struct {
	leftAt  Time // when the last caller stopped polling, or 0 if its lease has ended
	returns int  // the times in a row that a caller was back promptly, with nobody else at work

	doubted bool // A link has closed since the last caller began to poll.

	dialedUntil Time // A further dial is likely until then.

	wokeAt       Time
	crowdedUntil Time
}

// noteReturn notes that a caller begins to poll.
func (d *demand) noteReturn(now Time) {
	d.doubted = false
	if now-d.leftAt > promptReturn {
		d.returns = 0
	} else {
		d.returns = min(d.returns+1, trustedReturns)
	}
}

// noteLeave notes that a caller stops polling.
func (d *demand) noteLeave(now Time) { d.leftAt = now }

// notePark notes that a waiter parks, and now depends on others.
func (d *demand) notePark() { d.returns = 0 }

// doubt notes that the caller may well not be back.
func (d *demand) doubt() { d.returns, d.doubted = 0, true }

// noteDial notes that a peer has opened a link.
func (d *demand) noteDial(now Time) { d.dialedUntil = now + dialPeriod }

// noteWake notes that a parked waiter is woken, and whether it is another than the last.
func (d *demand) noteWake(now Time, another bool) {
	if another && now-d.wokeAt < crowdPeriod {
		d.crowdedUntil = now + crowdPeriod
	}
	d.wokeAt, d.returns = now, 0
}

func (d *demand) crowded(now Time) bool { return now < d.crowdedUntil }

// forgetCaller ends the last caller's lease.
func (d *demand) forgetCaller() { d.leftAt = 0 }

// leaseEnd returns until when the shard may go unwatched, or 0 if it may not.
func (d *demand) leaseEnd(anyParked, listening bool) Time {
	switch {
	case d.leftAt == 0:
		return 0
	case listening && d.doubted:
		return 0
	case !anyParked && d.leftAt >= d.dialedUntil:
		return d.leftAt + lease
	case !anyParked || d.returns == trustedReturns:
		return d.leftAt + shortLease
	}
	return 0
}
