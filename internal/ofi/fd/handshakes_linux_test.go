package fd

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// An acceptor keeps sockets as the tcp provider does, in an epoll set within another.
type acceptor struct {
	*Handshakes
	listener, inner int
	port            uint16
	wakes           *WaitSet
}

func newAcceptor(t *testing.T) acceptor {
	listener := newListener(t)
	inner := newEpoll(t, listener)
	wakes := newWaitSet(t)
	h, err := NewHandshakes(newEpoll(t, inner), wakes, 100)
	require.NoError(t, err)
	t.Cleanup(h.Close)
	return acceptor{h, listener, inner, localAddr(t, listener).Port(), wakes}
}

// release takes a socket out of the set, as the provider does when it has read from it.
func (a acceptor) release(t *testing.T, server int) {
	require.NoError(t, unix.EpollCtl(a.inner, unix.EPOLL_CTL_DEL, server, nil))
}

func (a acceptor) accept(t *testing.T) (client, server int) {
	client, server = connect(t, a.listener)
	join(t, a.inner, server)
	return client, server
}

func TestSurveyMarksOnlyAcceptedSockets(t *testing.T) {
	a := newAcceptor(t)
	assert.False(t, a.Survey())
	assert.Zero(t, a.Len())

	const clients = 20 // Their list outgrows the buffer that reads it.
	var servers []int
	for range clients {
		_, server := a.accept(t)
		servers = append(servers, server)
	}
	assert.True(t, a.Survey())
	assert.False(t, a.Survey())
	assert.Equal(t, clients, a.Len())
	for _, fd := range servers {
		assert.True(t, marked(t, fd))
		assert.True(t, hasFlag(t, fd, unix.F_GETFL, unix.O_NONBLOCK))
	}
	assert.False(t, marked(t, a.listener))
	assert.False(t, hasFlag(t, a.listener, unix.F_GETFL, unix.O_NONBLOCK))
}

func TestSurveyNoticesThatANumberIsReused(t *testing.T) {
	a := newAcceptor(t)
	_, server := a.accept(t)
	require.True(t, a.Survey())
	_, next := connect(t, a.listener)
	require.NoError(t, unix.Dup3(next, server, 0))
	join(t, a.inner, server)
	assert.True(t, a.Survey())
	assert.Equal(t, 1, a.Len())
	assert.True(t, marked(t, server))
}

func TestFindHandsOverTheClientsSocketOnce(t *testing.T) {
	a := newAcceptor(t)
	_, other := a.accept(t)
	client, server := a.accept(t)
	a.Survey()
	a.release(t, other)
	a.release(t, server)
	assert.True(t, a.Survey())
	assert.Zero(t, a.Len())
	assert.Equal(t, Socket(server), a.Find(a.port, localAddr(t, client)))
	assert.Equal(t, NoSocket, a.Find(a.port, localAddr(t, client)))

	a.Settle()
	write(t, server, "open")
	assert.Equal(t, "open", read(t, client))
}

func TestSettleClosesOnlyASocketThatWasForgotten(t *testing.T) {
	a := newAcceptor(t)
	client, forgotten := a.accept(t)
	_, reused := a.accept(t)
	a.Survey()
	a.release(t, forgotten)
	a.release(t, reused)
	a.Survey()
	require.NoError(t, unix.Dup3(a.listener, reused, 0))

	a.Settle()
	assert.Empty(t, read(t, client))
	assert.Equal(t, identify(a.listener), identify(reused))
	require.NoError(t, unix.Dup3(a.listener, forgotten, 0)) // The cleanup closes that number.
}

func TestSilentSocketIsParkedUntilItSpeaks(t *testing.T) {
	a := newAcceptor(t)
	client, server := connect(t, a.listener)
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: -2, Pad: -3}
	require.NoError(t, unix.EpollCtl(a.inner, unix.EPOLL_CTL_ADD, server, &event))
	a.Survey()
	assert.False(t, a.Survey())
	assert.Equal(t, 1, a.Len())
	assert.Len(t, a.sets[1].members(), 1, "only the listening socket should be left")

	write(t, client, "hello")
	a.wakes.SetAlarm(time.Now().Add(patience))
	a.wakes.Sleep(a.Survey)
	ready := make([]unix.EpollEvent, 2)
	n, err := unix.EpollWait(a.inner, ready, 0)
	require.NoError(t, err)
	assert.Equal(t, []unix.EpollEvent{event}, ready[:n])
	assert.Equal(t, 1, a.Len())
}

func TestSocketBeyondTheLimitEvictsTheOldest(t *testing.T) {
	a := newAcceptor(t)
	a.limit = 2
	var clients, servers [3]int
	for i := range clients {
		clients[i], servers[i] = a.accept(t)
		a.Survey()
	}
	assert.Empty(t, read(t, clients[0]))
	write(t, servers[1], "open")
	assert.Equal(t, "open", read(t, clients[1]))
}

func TestFindSearchesTheTableWhenNoSetCanBeRead(t *testing.T) {
	h, err := NewHandshakes(-1, newWaitSet(t), 1)
	require.NoError(t, err)
	defer h.Close()
	listener := newListener(t)
	client, server := connect(t, listener)
	assert.False(t, h.Survey())
	assert.Equal(t, Socket(server), h.Find(localAddr(t, listener).Port(), localAddr(t, client)))
	assert.True(t, marked(t, server))
	assert.False(t, marked(t, client))
}

func TestWantOfDescriptorsIsNotTakenForAMissingProc(t *testing.T) {
	provider, wakes := newEpoll(t, newEvent(t)), newWaitSet(t)
	defer leaveDescriptors(t, 1)()
	_, err := NewHandshakes(provider, wakes, 1)
	require.ErrorIs(t, err, unix.EMFILE)
	require.NoError(t, CheckFree(1), "it has kept a descriptor")
}

func TestEvictShutsDownOnlyTheSocketsThatAreDue(t *testing.T) {
	a := newAcceptor(t)
	assert.Zero(t, a.Evict(time.Hour))

	now := time.Now()
	acceptedAgo := func(age time.Duration) (client, server int) {
		client, server = a.accept(t)
		a.Survey()
		a.strangers.Back().Value.(*handshake).since = now.Add(-age)
		return client, server
	}
	overdue, _ := acceptedAgo(4 * time.Hour)
	client, server := acceptedAgo(time.Hour)
	acceptedAgo(0)

	assert.Equal(t, now.Add(2*time.Hour), a.Evict(3*time.Hour))
	assert.Empty(t, read(t, overdue))
	write(t, server, "open")
	assert.Equal(t, "open", read(t, client))

	assert.Zero(t, a.Evict(0))
	assert.Empty(t, read(t, client))
}

func TestClosingHandshakesLeavesTheSocketsOpen(t *testing.T) {
	a := newAcceptor(t)
	client, server := a.accept(t)
	a.Survey()
	a.Close()
	a.parking = -1 // The cleanup closes it again.
	write(t, server, "open")
	assert.Equal(t, "open", read(t, client))
}

// A prefixHold wants the clients that begin with "ours".
type prefixHold struct{ ends []net.Conn }

func (*prefixHold) Wants(first []byte) bool { return bytes.HasPrefix(first, []byte("ours")) }
func (h *prefixHold) End(c net.Conn)        { h.ends = append(h.ends, c) }

// acceptHeld returns a client that has said so much, and that the provider has not got yet.
func (a acceptor) acceptHeld(t *testing.T, says string) (hold *prefixHold, client, server int) {
	hold = new(prefixHold)
	require.True(t, a.Watch(Watcher{Hold: func(_, _ netip.AddrPort) Hold { return hold }}))
	client, server = a.accept(t)
	a.Survey()
	require.Len(t, a.sets[1].members(), 1, "only the listening socket should be left")
	write(t, client, says)
	return hold, client, server
}

func (a acceptor) awaitResumed(t *testing.T) {
	a.wakes.SetAlarm(time.Now().Add(patience))
	a.wakes.Sleep(a.Survey)
	require.Len(t, a.sets[1].members(), 2)
}

func TestHeldClientOfTheProviderIsLeftToIt(t *testing.T) {
	a := newAcceptor(t)
	hold, _, server := a.acceptHeld(t, "theirs")
	a.awaitResumed(t)
	assert.Equal(t, []net.Conn{nil}, hold.ends)
	assert.Equal(t, "theirs", read(t, server))
}

func TestHeldClientThatIsEvictedEndsItsHoldOnce(t *testing.T) {
	a := newAcceptor(t)
	hold, _, _ := a.acceptHeld(t, "ours")
	a.Evict(0)
	a.awaitResumed(t)
	assert.Equal(t, []net.Conn{nil}, hold.ends)
}

func TestLimitSparesHeldClients(t *testing.T) {
	a := newAcceptor(t)
	a.limit = 1
	first, _, _ := a.acceptHeld(t, "")
	second, _, _ := a.acceptHeld(t, "")
	a.Watch(Watcher{})
	stranger, _ := a.accept(t)
	a.Survey()
	a.accept(t)
	a.Survey()
	assert.Empty(t, read(t, stranger))
	assert.Empty(t, first.ends)
	assert.Empty(t, second.ends)
	assert.Equal(t, oldest(&a.named).since.Add(time.Hour), a.Evict(time.Hour))
}

func TestWantedClientIsTakenOnceThereAreDescriptors(t *testing.T) {
	a := newAcceptor(t)
	hold, _, server := a.acceptHeld(t, "ours")
	for spare := range 2 {
		restore := leaveDescriptors(t, spare)
		assert.False(t, a.Survey())
		require.NoError(t, CheckFree(spare), "it has kept a descriptor")
		restore()
		require.Empty(t, hold.ends)
	}
	defer leaveDescriptors(t, 2)()
	a.awaitResumed(t)
	require.Len(t, hold.ends, 1)
	defer hold.ends[0].Close()
	_, err := unix.Read(server, make([]byte, 1))
	require.ErrorIs(t, err, unix.EINVAL, "the provider should have a socket that is not connected")

	a.Evict(0) // That must not reach the client any more.
	got := make([]byte, 4)
	_, err = io.ReadFull(hold.ends[0], got)
	require.NoError(t, err)
	assert.Equal(t, "ours", string(got))
	_, err = hold.ends[0].Write(got)
	require.NoError(t, err)
}

// leaveDescriptors lets the process open only so many more.
func leaveDescriptors(t *testing.T, spare int) (restore func()) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(lowestFree(spare + 1)[spare]), Max: limit.Max}))
	return func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
}
