package control

import (
	"slices"
	"time"
)

// A State is how far a claim has got.
type State uint8

// These are the states of a claim.
const (
	Expected State = iota
	Held           // All its sockets have come, so the dialer may be given the token.
	Vouched        // The token has come on each.
	Failed
	cancelled
)

// A Claim is a dialer's word that certain sockets are its own. Any goroutine may call its methods.
type Claim struct {
	door    *Door
	token   uint64
	sources []source

	// The door's lock guards the rest.
	state   State
	lacking int      // the sockets that have not come
	sockets []Socket // that have brought the token
	nonce   uint64
	changed func()
}

// Token returns what the dialer has to write on each socket.
func (c *Claim) Token() uint64 { return c.token }

// Watch has changed called, without any lock, after each later change of state.
func (c *Claim) Watch(changed func()) {
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	c.changed = changed
}

// State returns the claim's.
func (c *Claim) State() State {
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	return c.state
}

// TakeSockets gives up the sockets of a claim that is vouched for, and tells the nonce that came on them.
func (c *Claim) TakeSockets() (sockets []Socket, nonce uint64) {
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	sockets, c.sockets = c.sockets, nil
	return sockets, c.nonce
}

// Cancel closes the sockets that have not been taken. It may be called more than once.
func (c *Claim) Cancel() {
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	if c.state == cancelled {
		return
	}
	if c.lacking > 0 { // Sockets that are on their way must not be taken for plain clients.
		time.AfterFunc(BriefHold, func() { c.door.forget(c) })
	}
	if len(c.sockets) > 0 {
		go Reset(c.sockets...) // The caller may hold a shard's lock.
	}
	c.moveTo(cancelled)
	c.sockets, c.changed = nil, nil
}

// moveTo needs the lock. A claim never goes back.
func (c *Claim) moveTo(state State) {
	if c.state == Expected && state > Expected {
		c.door.addWaiting(-1)
	}
	c.state = max(c.state, state)
}

// update makes a change with the lock, and tells the watcher.
func (c *Claim) update(change func()) {
	c.door.mu.Lock()
	was := c.state
	change()
	changed, news := c.changed, c.state != was
	c.door.mu.Unlock()
	if news && changed != nil {
		changed()
	}
}

func (c *Claim) hold() {
	c.update(func() {
		if c.lacking--; c.lacking == 0 {
			c.moveTo(Held)
		}
	})
}

func (c *Claim) fail() { c.update(func() { c.moveTo(Failed) }) }

// prove takes over a socket on which the token has come.
func (c *Claim) prove(from source, s Socket, nonce uint64) {
	c.update(func() {
		if c.state != Held {
			return
		}
		c.sockets[slices.Index(c.sources, from)], c.nonce, s = s, nonce, nil
		if !slices.Contains(c.sockets, nil) {
			c.moveTo(Vouched)
		}
	})
	Reset(s)
}
