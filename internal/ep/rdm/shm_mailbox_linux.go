package rdm

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A mailbox does for shm what the provider leaves out, through one word for
// each end in a shared page.
//
// It says when there is something to poll for, so that waiting needs no call
// into C, and when the peer sleeps and must be woken. And it is a lock round
// each call that touches an end's region: the provider's own spinlock is then
// never contended, so a peer that dies or stops while holding that leaves no
// thread of ours spinning in C.
type mailbox struct {
	*wakeSocket
	page         []byte
	mine, theirs *atomic.Uint32
	sameProcess  bool

	posted int // receives that have not completed
	// backedUp is set while the provider may hold messages that found no receive.
	backedUp bool
	// flushing is set while this end waits for the peer to poll.
	flushing bool
}

// The bits of an end's word.
const (
	boxHeld   = 1 << iota // Somebody is in the region.
	boxMail               // There may be something to poll for.
	boxAsleep             // Its owner must be woken for mail.
	boxWanted             // The sender must be woken when the owner lets go.
	boxGone               // Its owner has closed the region.
)

// openMailbox has the listener create the page. A dialer that cannot find it
// has another /dev/shm, or has been given up.
func openMailbox(socket *wakeSocket, id identity, sameProcess bool) (*mailbox, error) {
	flags := os.O_RDWR | syscall.O_NOFOLLOW
	if !id.dialer {
		sweepShared()
		flags |= os.O_CREATE | os.O_EXCL
	}
	f, err := os.OpenFile(sharedPath(id.token, "mailbox"), flags, 0o600)
	if id.dialer && errors.Is(err, fs.ErrNotExist) {
		return nil, provider.Unavailablef("the listener has just closed, or it has another /dev/shm: share it between the containers, or list a further provider")
	}
	if err != nil {
		return nil, &provider.UnavailableError{Err: err}
	}
	defer f.Close()
	// Allocated now, a full /dev/shm is an error and not a SIGBUS.
	m := &mailbox{wakeSocket: socket, sameProcess: sameProcess}
	if err = unix.Fallocate(int(f.Fd()), 0, 0, int64(os.Getpagesize())); err == nil {
		m.page, err = unix.Mmap(int(f.Fd()), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, provider.Unavailablef("cannot use /dev/shm: %w", err)
	}
	const apart = 128 // The words must share no cache line.
	m.mine, m.theirs = (*atomic.Uint32)(unsafe.Pointer(&m.page[0])), (*atomic.Uint32)(unsafe.Pointer(&m.page[apart]))
	if id.dialer {
		m.mine, m.theirs = m.theirs, m.mine
	}
	return m, nil
}

var wakeByte = []byte{0}

func (m *mailbox) wakePeer() { m.write(wakeByte) }

func (m *mailbox) Event() (ofi.Event, bool) { return m.read(func([]byte) {}) }

func (m *mailbox) expecting() bool { return false }

func (m *mailbox) Poll(out []ofi.Completion) int {
	// If the sender is in the region, it leaves mail when it goes.
	for {
		was := m.mine.Load()
		if was&(boxMail|boxHeld) != boxMail {
			return 0
		}
		if m.mine.CompareAndSwap(was, was&^boxMail|boxHeld) {
			break
		}
	}
	n := 0
	if !m.sameProcess || m.theirs.Load()&boxGone == 0 {
		n = m.Domain.Poll(out)
	}
	m.posted -= n
	m.backedUp = m.posted == 0 || n == len(out)
	m.leaveOwn(n == len(out))
	return n
}

// leaveOwn lets go of this end's region, in which there may be more to poll for.
func (m *mailbox) leaveOwn(more bool) {
	if more {
		m.mine.Or(boxMail)
	}
	if was := m.mine.And(^uint32(boxHeld | boxWanted)); was&boxWanted != 0 {
		m.wakePeer()
	}
}

func (m *mailbox) Arm() bool {
	idle := m.mine.Or(boxAsleep)&(boxMail|boxHeld) != boxMail
	if m.flushing && m.flushed() {
		return false
	}
	return idle
}

// flushed reports whether the peer has polled for all that was sent. If not, it
// wakes this end once it has. That costs both a system call, so only a sleeper asks for it.
func (m *mailbox) flushed() bool {
	for {
		was := m.theirs.Load()
		m.flushing = was&(boxMail|boxHeld) != 0 && was&boxGone == 0
		if !m.flushing {
			return true
		}
		if m.mine.Load()&boxAsleep == 0 || was&boxWanted != 0 || m.theirs.CompareAndSwap(was, was|boxWanted) {
			return false
		}
	}
}

func (m *mailbox) Disarm() { m.mine.And(^uint32(boxAsleep)) }

func peerGone(call string) error { return &ofi.Error{Call: call, Code: ofi.Code(syscall.ECONNRESET)} }

// send runs post inside the peer's region.
func (m *mailbox) send(post func() error) error {
	for giveUp := (time.Time{}); ; {
		was := m.theirs.Load()
		switch {
		case was&boxGone != 0:
			return peerGone("fi_inject")
		case was&boxHeld == 0:
			if m.theirs.CompareAndSwap(was, was|boxHeld) {
				return m.leave(post())
			}
		case giveUp.IsZero():
			giveUp = time.Now().Add(regionPatience)
		case was&boxWanted != 0 || time.Now().After(giveUp) && m.theirs.CompareAndSwap(was, was|boxWanted):
			return ofi.ErrAgain
		}
	}
}

// leave lets go of the peer's region. A refused send may have left a request
// for the peer to answer, so that is mail too.
func (m *mailbox) leave(err error) error {
	set := uint32(boxMail)
	if err != nil {
		set |= boxWanted
	}
	for {
		was := m.theirs.Load()
		if m.theirs.CompareAndSwap(was, was&^(boxHeld|boxAsleep)|set) {
			if was&boxAsleep != 0 {
				m.wakePeer()
			}
			return err
		}
	}
}

func (m *mailbox) Open(p ofi.Path) (ofi.Endpoint, error) {
	raw, err := m.Domain.Open(p)
	return mailEndpoint{raw, m}, err
}

func (m *mailbox) Close() {
	m.Domain.Close()
	_ = unix.Munmap(m.page)
}

// mailEndpoint needs no Send: every message on shm is small enough to inject.
type mailEndpoint struct {
	ofi.Endpoint
	m *mailbox
}

func (e mailEndpoint) Inject(b []byte) error {
	return e.m.send(func() error { return e.Endpoint.Inject(b) })
}

// Recv enters the region if a receive may complete at once, with a message that was waiting.
func (e mailEndpoint) Recv(posts []ofi.Post) (int, error) {
	m := e.m
	if m.backedUp {
		for giveUp := time.Now().Add(regionPatience); m.mine.Or(boxHeld)&boxHeld != 0; {
			if time.Now().After(giveUp) {
				return 0, ofi.ErrAgain // The sender leaves mail when it goes.
			}
		}
		defer m.leaveOwn(true)
	}
	n, err := e.Endpoint.Recv(posts)
	m.posted += n
	return n, err
}

// Connect reads the peer's region, which a peer in this process could unmap meanwhile.
func (e mailEndpoint) Connect(name []byte) error {
	if !e.m.sameProcess {
		return e.Endpoint.Connect(name)
	}
	theirs := e.m.theirs
	for theirs.Or(boxHeld)&boxHeld != 0 {
		progress.YieldThread()
	}
	defer theirs.And(^uint32(boxHeld))
	if theirs.Load()&boxGone != 0 {
		return peerGone("fi_av_insert")
	}
	return e.Endpoint.Connect(name)
}

func (e mailEndpoint) Flushed() bool { return e.m.flushed() }

// Silence is none: the peer's death would have closed the control socket.
func (mailEndpoint) Silence() (time.Duration, bool) { return 0, true }

// Close has to wait for a peer in this process to leave, because the provider
// gives that one our own mapping of the region.
func (e mailEndpoint) Close() {
	m := e.m
	m.mine.Or(boxGone)
	for m.sameProcess && (m.mine.Load()|m.theirs.Load())&boxHeld != 0 {
		progress.YieldThread()
	}
	e.Endpoint.Close()
	m.mine = new(atomic.Uint32) // There is no more mail.
}
