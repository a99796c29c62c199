package rdm

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ep/ofilane"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A waker is a domain that wakes its peer where the provider cannot. An end that is
// going to sleep says how many messages it has; the other answers with how
// many it has sent, as soon as that is more. The answer can overtake the
// fabric, so the sleeper then polls until it has them all.
type waker struct {
	ofi.Domain
	lane     *ofilane.Lane // It is nil until the endpoint starts.
	now      func() progress.Time
	provider *provider.Provider

	sent, received uint64
	announced      uint64 // the peer's count of sent, in its last answer
	inFlight       int
	asleep         bool // This end has said so, and had no answer yet.
	peerAsleep     bool
	activeAt       progress.Time
}

func (w *waker) start(lane *ofilane.Lane) {
	w.lane = lane
	lane.SetWaker(w)
}

func (w *waker) running() bool { return w.lane != nil && w.lane.Running() }

// OnNotice implements [ofilane.Waker].
func (w *waker) OnNotice(n wire.Notice) {
	if n.Kind == wire.NoticeSent {
		w.asleep, w.announced, w.activeAt = false, n.Count, w.now()
		return
	}
	if w.peerAsleep = n.Count == w.sent; !w.peerAsleep {
		w.lane.Notify(wire.Notice{Kind: wire.NoticeSent, Count: w.sent})
	}
}

// Event reports none, since RDM has no connections.
func (*waker) Event() (ofi.Event, bool) { return ofi.Event{}, false }

// Traits rules out inject where nothing would poll for an injected message.
func (w *waker) Traits() ofi.Traits {
	t := w.Domain.Traits()
	if !t.Sleeps {
		t.Inject = 0
	}
	return t
}

func (w *waker) Poll(out []ofi.Completion) int {
	count := w.Domain.Poll(out)
	for _, e := range out[:count] {
		if e.Recv {
			w.received++
		} else {
			w.inFlight--
		}
	}
	if count > 0 {
		w.activeAt = w.now()
	}
	return count
}

// expecting reports whether a completion is due that no wake-up will announce. That
// includes the first message, for which the provider has to connect.
func (w *waker) expecting() bool {
	return w.running() &&
		(w.received == 0 || !w.Domain.Traits().Sleeps && (w.inFlight > 0 || w.announced > w.received || !w.lane.HasSockets()))
}

func (w *waker) Arm() bool {
	if !w.Domain.Traits().Sleeps && w.running() && w.lane.HasSockets() && !w.asleep && w.announced <= w.received {
		w.asleep = true
		w.lane.Notify(wire.Notice{Kind: wire.NoticeAsleep, Count: w.received})
	}
	return w.Domain.Arm() && (!w.expecting() || w.now()-w.activeAt > eagerPolling)
}

func (w *waker) Open(p ofi.Path) (ofi.Endpoint, error) {
	raw, err := w.Domain.Open(p)
	return wakingEndpoint{raw, w}, err
}

type wakingEndpoint struct {
	ofi.Endpoint
	w *waker
}

func (e wakingEndpoint) Send(p ofi.Post) error {
	err := e.Endpoint.Send(p)
	if err == nil {
		e.w.inFlight++
		e.w.activeAt = e.w.now()
	}
	return e.count(err)
}

func (e wakingEndpoint) Inject(b []byte) error { return e.count(e.Endpoint.Inject(b)) }

// count follows each attempt to send.
func (e wakingEndpoint) count(err error) error {
	if err != nil {
		return err
	}
	e.w.sent++
	if e.w.peerAsleep {
		e.w.peerAsleep = false
		e.w.lane.Notify(wire.Notice{Kind: wire.NoticeSent, Count: e.w.sent})
	}
	return nil
}

// Close follows the notice that tells the peer to stop. It first takes what that has sent, where the provider would
// post a receive for it on the connection that it has just freed, or would leak a socket that is still connecting.
func (e wakingEndpoint) Close() {
	switch w := e.w; {
	case w.provider.ClosesOnlyQuiet && w.received > 0:
		w.pollUntilQuiet(quietPeriod)
	case w.provider.LeaksWhileConnecting && w.lane != nil && w.received == 0:
		w.pollUntilQuiet(connectingPeriod)
	}
	e.Endpoint.Close()
}

func (w *waker) pollUntilQuiet(period time.Duration) {
	var dropped [16]ofi.Completion
	start := w.now()
	for last := start; w.now() < min(last+period, start+quietLimit); {
		time.Sleep(eagerPolling)
		for w.Domain.Poll(dropped[:]) > 0 {
			last = w.now()
		}
	}
}
