package rdm

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// notices wakes a peer on another host whose provider cannot. An end that is
// going to sleep says how many messages it has; the other answers with how
// many it has sent, as soon as that is more. The answer can overtake the
// fabric, so the sleeper then polls until it has them all.
type notices struct {
	*wakeSocket
	now             func() progress.Time
	closesOnlyQuiet bool // See [provider.Behaviour].
	sent, received  uint32
	announced       uint32 // the peer's count of sent, in its last answer
	inFlight        int
	asleep          bool // This end has said so, and had no answer yet.
	peerAsleep      bool
	heardFrom       bool // A message has arrived.
	partial         []byte
	activeAt        progress.Time
}

func (n *notices) tell(kind byte, count uint32) {
	b := wire.Notice{Kind: kind, Count: count}.Bytes()
	n.write(b[:])
}

// parse takes the bytes that the peer has written, which may split a notice.
func (n *notices) parse(b []byte) {
	for _, c := range b {
		n.partial = append(n.partial, c)
		if len(n.partial) == wire.NoticeLen {
			n.onNotice(wire.ParseNotice([wire.NoticeLen]byte(n.partial)))
			n.partial = n.partial[:0]
		}
	}
}

func (n *notices) onNotice(notice wire.Notice) {
	if notice.Kind == wire.NoticeSent {
		n.asleep, n.announced, n.activeAt = false, notice.Count, n.now()
		return
	}
	n.peerAsleep = notice.Count == n.sent
	if !n.peerAsleep {
		n.tell(wire.NoticeSent, n.sent)
	}
}

func (n *notices) Event() (ofi.Event, bool) { return n.read(n.parse) }

// Traits rules out inject where nothing would poll for an injected message.
func (n *notices) Traits() ofi.Traits {
	t := n.Domain.Traits()
	if !t.Sleeps {
		t.Inject = 0
	}
	return t
}

func (n *notices) Poll(out []ofi.Completion) int {
	count := n.Domain.Poll(out)
	for _, e := range out[:count] {
		if e.Recv {
			n.received, n.heardFrom = n.received+1, true
		} else {
			n.inFlight--
		}
	}
	if count > 0 {
		n.activeAt = n.now()
	}
	return count
}

func (n *notices) behind() bool { return int32(n.announced-n.received) > 0 }

// expecting reports whether a completion is due that no wake-up will announce. That
// includes the first message, for which the provider has to connect.
func (n *notices) expecting() bool {
	return n.attached() && (!n.heardFrom || !n.Domain.Traits().Sleeps && (n.inFlight > 0 || n.behind()))
}

func (n *notices) Arm() bool {
	if !n.Domain.Traits().Sleeps && n.attached() && !n.asleep && !n.behind() {
		n.asleep = true
		n.tell(wire.NoticeAsleep, n.received)
	}
	return n.Domain.Arm() && (!n.expecting() || n.now()-n.activeAt > eagerPolling)
}

func (n *notices) Open(p ofi.Path) (ofi.Endpoint, error) {
	raw, err := n.Domain.Open(p)
	return noticeEndpoint{raw, n}, err
}

type noticeEndpoint struct {
	ofi.Endpoint
	n *notices
}

func (e noticeEndpoint) Send(p ofi.Post) error {
	err := e.Endpoint.Send(p)
	if err == nil {
		e.n.inFlight++
		e.n.activeAt = e.n.now()
	}
	return e.count(err)
}

func (e noticeEndpoint) Inject(b []byte) error { return e.count(e.Endpoint.Inject(b)) }

// count follows each attempt to send.
func (e noticeEndpoint) count(err error) error {
	if err != nil {
		return err
	}
	e.n.sent++
	if e.n.peerAsleep {
		e.n.peerAsleep = false
		e.n.tell(wire.NoticeSent, e.n.sent)
	}
	return nil
}

func (e noticeEndpoint) Silence() (time.Duration, bool) { return fd.Socket(e.n.fd).Silence() }

// Close first tells the peer to stop, and takes what it has sent, where the
// provider would post a receive for that on the connection that it has just freed.
func (e noticeEndpoint) Close() {
	if n := e.n; n.closesOnlyQuiet && n.heardFrom {
		n.detach()
		var dropped [16]ofi.Completion
		start := n.now()
		for last := start; n.now() < min(last+quietPeriod, start+quietLimit); {
			time.Sleep(eagerPolling)
			for n.Domain.Poll(dropped[:]) > 0 {
				last = n.now()
			}
		}
	}
	e.Endpoint.Close()
}
