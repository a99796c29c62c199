package control

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// A suspect is a TCP client whose address dialers have named. It never changes.
type suspect struct {
	from     source
	claims   []*Claim
	patience time.Duration
}

// A Suspicion comes with a client that was named by a dialer, and has stayed silent. It waits as a read
// does, and reports whether the first bytes are a secret that has come too late. No program may see those.
type Suspicion func() bool

// announce tells the claims that their socket is held.
func (s suspect) announce() {
	for _, c := range s.claims {
		c.hold()
	}
}

// failBut fails the claims other than owner, which may be nil.
func (s suspect) failBut(owner *Claim) {
	for _, c := range s.claims {
		if c != owner {
			c.fail()
		}
	}
}

// judge gives the client's socket to the claim whose token comes on it.
func (s suspect) judge(socket Socket, giveBack func(Suspicion)) {
	_ = socket.SetReadDeadline(time.Now().Add(s.patience)) // The next call fails too.
	owner, nonce, err := s.peekSecret(socket)
	_ = socket.SetReadDeadline(time.Time{})
	switch s.failBut(owner); {
	case owner != nil:
		_, _ = socket.Read(make([]byte, wire.SecretLen)) // The bytes are there.
		owner.prove(s.from, socket, nonce)
	case err == nil || errors.Is(err, io.EOF):
		giveBack(nil)
	case errors.Is(err, os.ErrDeadlineExceeded):
		var cleared atomic.Bool
		giveBack(func() bool {
			if cleared.Load() {
				return false
			}
			owner, _, err := s.peekSecret(socket)
			cleared.Store(owner == nil && err == nil)
			return owner != nil
		})
	default: // A dialer that gives up resets its sockets.
		Reset(socket)
	}
}

// peekSecret waits for a socket's first bytes. A secret comes in one segment.
func (s suspect) peekSecret(socket Socket) (owner *Claim, nonce uint64, err error) {
	b := make([]byte, wire.SecretLen)
	n, err := socket.Peek(b)
	owner, nonce = s.ownerOf(b[:n])
	return owner, nonce, err
}

// ownerOf returns the claim whose token a socket begins with, if any.
func (s suspect) ownerOf(first []byte) (owner *Claim, nonce uint64) {
	secret, whole := wire.ParseSecret(first)
	if i := slices.IndexFunc(s.claims, func(c *Claim) bool { return c.token == secret.Token }); whole && i >= 0 {
		return s.claims[i], secret.Nonce
	}
	return nil, 0
}

// A hold is the [fd.Hold] of a suspect at the port of libfabric's tcp. One that begins with
// anything but a secret or a knock stays that provider's, whoever has named it.
type hold struct {
	suspect
	taken chan net.Conn
}

func (h hold) Wants(first []byte) bool {
	owner, _ := h.ownerOf(first)
	return owner != nil || len(first) > 0 && first[0] == wire.Knock
}

func (h hold) End(c net.Conn) { h.taken <- c }

// run has a goroutine of its own, since a claim's watcher takes a shard's lock.
func (h hold) run(network Network) {
	h.announce()
	c := <-h.taken
	if c == nil {
		h.failBut(nil)
		return
	}
	socket := network.View(c)
	if owner, _, _ := h.peekSecret(socket); owner == nil { // Then it begins with a knock.
		_, _ = socket.Read(make([]byte, 1)) // After an error, judge gets one too.
	}
	h.judge(socket, func(Suspicion) { Reset(socket) })
}
