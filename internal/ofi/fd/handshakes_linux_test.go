package fd

import (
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
}

func newAcceptor(t *testing.T) acceptor {
	listener := newListener(t)
	inner := newEpoll(t, listener)
	h := NewHandshakes(newEpoll(t, inner))
	t.Cleanup(h.Close)
	return acceptor{h, listener, inner, localAddr(t, listener).Port()}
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

func TestFindMatchesBothAddressesOfAnUnclaimedSocket(t *testing.T) {
	a := newAcceptor(t)
	a.accept(t)
	client, server := a.accept(t)
	a.Survey()
	from := localAddr(t, client)
	assert.Equal(t, Socket(server), a.Find(a.port, from))
	assert.Equal(t, NoSocket, a.Find(a.port+1, from))
	assert.Equal(t, NoSocket, a.Find(a.port, netip.AddrPortFrom(from.Addr(), a.port)))
	assert.Equal(t, NoSocket, a.Find(a.port, netip.AddrPortFrom(from.Addr().Next(), from.Port())))

	Socket(server).Claim()
	defer Socket(server).Unclaim()
	assert.Equal(t, NoSocket, a.Find(a.port, from))
}

func TestSocketThatHasLeftIsFoundUntilSettle(t *testing.T) {
	a := newAcceptor(t)
	client, server := a.accept(t)
	a.Survey()
	require.NoError(t, unix.EpollCtl(a.inner, unix.EPOLL_CTL_DEL, server, nil))
	assert.True(t, a.Survey())
	assert.Zero(t, a.Len())
	assert.Equal(t, Socket(server), a.Find(a.port, localAddr(t, client)))
	a.Settle()
	assert.Equal(t, NoSocket, a.Find(a.port, localAddr(t, client)))
}

func TestFindSearchesTheTableWhenNoSetCanBeRead(t *testing.T) {
	h := NewHandshakes(-1)
	defer h.Close()
	listener := newListener(t)
	client, server := connect(t, listener)
	assert.False(t, h.Survey())
	assert.Equal(t, Socket(server), h.Find(localAddr(t, listener).Port(), localAddr(t, client)))
	assert.True(t, marked(t, server))
	assert.False(t, marked(t, client))
}

func TestEvictShutsDownOnlyTheSocketsThatAreDue(t *testing.T) {
	a := newAcceptor(t)
	assert.Zero(t, a.Evict(time.Hour))

	now := time.Now()
	acceptedAgo := func(age time.Duration) (client, server int) {
		client, server = a.accept(t)
		a.Survey()
		for m := range a.waiting {
			if m.fd == server {
				a.waiting[m] = now.Add(-age)
			}
		}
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
	write(t, server, "open")
	assert.Equal(t, "open", read(t, client))
}
