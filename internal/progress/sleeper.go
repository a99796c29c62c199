package progress

import "time"

// A sleeper is the shard's goroutine, as others wake it. While the shard is dormant it has
// none, and the alarm is a timer that starts one.
type sleeper struct {
	queues Queues
	now    func() Time

	awake   bool // The goroutine will look at the shard again before it sleeps.
	alarm   Time
	dormant *time.Timer
	retry   time.Duration // the pause before the next poll that only the alarm can bring about
}

// wakeBy has the goroutine run at the given time at the latest.
func (g *sleeper) wakeBy(at Time) {
	if at < g.alarm && !g.awake {
		g.setAlarm(at)
	}
}

func (g *sleeper) setAlarm(at Time) {
	if at == g.alarm {
		return
	}
	switch g.alarm = at; {
	case g.dormant != nil:
		g.dormant.Reset(at - g.now())
	case at == Never:
		g.queues.SetAlarm(time.Time{})
	default:
		g.queues.SetAlarm(time.Now().Add(at - g.now()))
	}
}

// putOff moves an alarm that is about to end a lease for nothing. The row roundtrip shows the need.
func (g *sleeper) putOff(to, now Time) {
	if !g.awake && g.alarm > now && g.alarm-now < (to-now)/4 && g.retry == 0 {
		g.setAlarm(to)
	}
}

func (g *sleeper) wake() { g.awake = true }

// sleep precedes the goroutine's sleep. An alarm that is early is left, since it is mostly needed again by then.
func (g *sleeper) sleep(until Time, now Time) {
	if g.awake = false; until < g.alarm || g.alarm <= now {
		g.setAlarm(until)
	}
}

// nextRetry returns when to poll for something that no wake-up will announce.
func (g *sleeper) nextRetry(due bool, now Time) Time {
	if !due {
		g.retry = 0
		return Never
	}
	g.retry = min(max(2*g.retry, firstRetry), lastRetry)
	return now + g.retry
}

func (g *sleeper) noteProgress() { g.retry = 0 }

// goDormant precedes the goroutine's exit.
func (g *sleeper) goDormant(until Time, revive func()) {
	g.setAlarm(Never)
	g.awake, g.alarm, g.dormant = false, until, time.AfterFunc(until-g.now(), revive)
}

// revive reports whether the shard was dormant. The caller must then run its goroutine.
func (g *sleeper) revive() bool {
	if g.dormant == nil {
		return false
	}
	g.dormant.Stop()
	g.awake, g.alarm, g.dormant = true, Never, nil
	return true
}
