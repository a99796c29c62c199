package ep

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// A bell adds a session's side connection to its domain: bytes on the socket
// end Sleep, and the socket's end is a Disconnected event.
type bell struct {
	ofi.Domain
	fd       int // -1 before the session starts and after it ends
	endpoint uintptr
	buf      [64]byte
}

func (b *bell) attach(fd int) error {
	if err := b.Watch(fd); err != nil {
		return err
	}
	b.fd = fd
	return nil
}

func (b *bell) hangUp() {
	if b.fd >= 0 {
		// A forked child could keep it in the epoll set, and the peer waiting.
		_ = unix.Shutdown(b.fd, unix.SHUT_RDWR)
		b.Unwatch(b.fd)
		_ = unix.Close(b.fd)
		b.fd = -1
	}
}

// ring writes to the peer. A failure shows as an event, or means that the peer
// has unread rings already.
func (b *bell) ring(p []byte) {
	if b.fd >= 0 {
		_ = unix.Send(b.fd, p, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
}

// listen passes what the peer has written to hear, and reports its hanging up.
func (b *bell) listen(hear func([]byte)) (ofi.Event, bool) {
	if b.fd < 0 {
		return ofi.Event{}, false
	}
	n, err := unix.Read(b.fd, b.buf[:])
	switch {
	case n > 0:
		hear(b.buf[:n])
		return ofi.Event{Kind: ofi.Woken}, n == len(b.buf) // Or there is no more.
	case err == unix.EAGAIN || err == unix.EINTR: //nolint:errorlint // They are bare.
		return ofi.Event{}, false
	}
	b.hangUp()
	return ofi.Event{Kind: ofi.Disconnected, Endpoint: b.endpoint}, true
}

// notices wakes a peer on another host whose provider cannot. An end that is
// going to sleep says how many messages it has; the other answers with how
// many it has sent, as soon as that is more. The answer can overtake the
// fabric, so the sleeper then polls until it has them all.
type notices struct {
	*bell
	sent, received uint32
	announced      uint32 // the peer's count of sent, in its last answer
	inFlight       int
	asleep         bool // this end has said so, and had no answer yet
	peerAsleep     bool
	met            bool // a message has arrived
	partial        []byte
	activeAt       Time
}

// A notice is its kind and a count.
const (
	noticeAsleep = 'S'
	noticeSent   = 'W'
	noticeLen    = 5

	// eagerPolling is how long completions that are due get polled for
	// without pause. Go's timers take a millisecond.
	eagerPolling = time.Millisecond
)

func (n *notices) tell(kind byte, count uint32) {
	b := [noticeLen]byte{kind}
	binary.LittleEndian.PutUint32(b[1:], count)
	n.ring(b[:])
}

func (n *notices) hear(b []byte) {
	for _, c := range b {
		if n.partial = append(n.partial, c); len(n.partial) < noticeLen {
			continue
		}
		kind, count := n.partial[0], binary.LittleEndian.Uint32(n.partial[1:])
		n.partial = n.partial[:0]
		if kind == noticeSent {
			n.asleep, n.announced, n.activeAt = false, count, Now()
		} else if n.peerAsleep = count == n.sent; !n.peerAsleep {
			n.tell(noticeSent, n.sent)
		}
	}
}

func (n *notices) Event() (ofi.Event, bool) { return n.listen(n.hear) }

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
			n.received, n.met = n.received+1, true
		} else {
			n.inFlight--
		}
	}
	if count > 0 {
		n.activeAt = Now()
	}
	return count
}

func (n *notices) behind() bool { return int32(n.announced-n.received) > 0 }

// expecting includes the first message, for which the provider has to connect.
func (n *notices) expecting() bool {
	return n.fd >= 0 && (!n.met || !n.Domain.Traits().Sleeps && (n.inFlight > 0 || n.behind()))
}

func (n *notices) Arm() bool {
	if !n.Domain.Traits().Sleeps && n.fd >= 0 && !n.asleep && !n.behind() {
		n.asleep = true
		n.tell(noticeAsleep, n.received)
	}
	return n.Domain.Arm() && (!n.expecting() || Now()-n.activeAt > eagerPolling)
}

func (n *notices) Open(p ofi.Path) (ofi.Endpoint, error) {
	ep, err := n.Domain.Open(p)
	return noticeEndpoint{ep, n}, err
}

type noticeEndpoint struct {
	ofi.Endpoint
	n *notices
}

func (e noticeEndpoint) Send(p ofi.Post) error {
	err := e.Endpoint.Send(p)
	if err == nil {
		e.n.inFlight++
		e.n.activeAt = Now()
	}
	return e.count(err)
}

func (e noticeEndpoint) Inject(b []byte) error { return e.count(e.Endpoint.Inject(b)) }

func (e noticeEndpoint) count(err error) error {
	if n := e.n; err == nil {
		if n.sent++; n.peerAsleep {
			n.peerAsleep = false
			n.tell(noticeSent, n.sent)
		}
	}
	return err
}

func (e noticeEndpoint) Silence() (time.Duration, bool) { return fd.Socket(e.n.fd).Silence() }
