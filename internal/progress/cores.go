package progress

// mayPoll reports whether a run may begin. With one P, pollers take turns with
// Go's own: one wait in each longRun parks.
func (s *Shard) mayPoll(now Time) bool {
	if s.cores == 0 || now-s.coresAt > coresPeriod {
		s.cores, s.coresAt = s.runtime.cores(), now
	}
	if !s.set.hasRoomToPoll(s.cores) {
		return false // Turning wake-ups off and on again would cost more than a moment's polling gains.
	}
	if s.cores > 1 || now-s.parkedAt < longRun {
		return true
	}
	s.parkedAt = now
	return false
}
