package progress

import "time"

// dormancy lets a shard that is kept only for later dials do without its
// goroutine, since programs check that none is left after their last Close.
// The alarm is then a timer, which starts the goroutine again.
type dormancy struct {
	active    int  // members that have to be served at once
	dormantAt Time // when the goroutine may exit, or Never while a member is active
	dormant   bool
	timer     *time.Timer
}

// SetActive records whether the member needs its completions and events at once,
// as a new one does. Otherwise it may wait for seconds.
func (sl *Slot) SetActive(active bool) {
	s := sl.shard
	setCounted(&sl.active, &s.active, active)
	if s.active == 0 {
		s.scheduleDormancy()
		return
	}
	s.dormantAt = Never
	if s.leaveDormancy() {
		go s.run()
	}
}

func (s *Shard) scheduleDormancy() {
	if s.dormantAt == Never {
		s.dormantAt = Coarse(s.clock(), dormantDelay)
		s.schedule(s.dormantAt)
	}
}

// restUntil sets the alarm, and says whether the goroutine is to wait for it.
func (s *Shard) restUntil(alarm Time) outcome {
	now := s.clock()
	if now < s.dormantAt || s.mode != armed {
		s.setAlarm(alarm)
		return sleep
	}
	s.setAlarm(Never)
	if len(s.byEndpoint) > 0 {
		// A peer may have hung up, or want buffers back. The longer nothing has
		// happened, the less likely that is.
		alarm = min(alarm, now+max(firstLook, now-s.dormantAt))
	}
	s.dormant, s.alarm = true, alarm
	if s.timer == nil {
		s.timer = time.AfterFunc(alarm-now, s.onTimer)
	} else {
		s.timer.Reset(alarm - now)
	}
	return exit
}

// CatchUp reads the events that a dormant shard has missed. It must come before
// a send, because Soft-iWARP corrupts libfabric's lists when one is posted on a
// connection that has ended.
func (s *Shard) CatchUp() {
	if s.dormant {
		s.ReadEvents()
	}
}

func (s *Shard) onTimer() {
	s.Lock()
	s.CatchUp()
	wasDormant := s.leaveDormancy()
	s.release()
	if wasDormant {
		s.run()
	}
}

// leaveDormancy reports whether the shard was dormant. The caller must then start its goroutine.
func (s *Shard) leaveDormancy() bool {
	if !s.dormant {
		return false
	}
	s.timer.Stop()
	s.dormant, s.alarm = false, Never
	return true
}
