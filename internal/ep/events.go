package ep

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// expect starts the handshake's clock.
func (c *channel) expect(opened func(error)) {
	c.opened = opened
	c.openBy = coarse(c.shard.clock(), HandshakeTimeout)
	c.schedule(c.openBy)
	c.setNeedy(true)
}

// greeted takes note of the peer's part of the handshake.
func (c *channel) greeted(g greeting) {
	c.peer = g.process
	c.grant(int(g.credit), ring.MinBuf)
}

// establish ends the handshake.
func (c *channel) establish() {
	c.state, c.heard = open, c.shard.clock()
	c.report(nil)
	for _, l := range c.links {
		c.schedule(l.due) // It may have come during the handshake.
	}
	c.deliver() // Messages can complete before the event is read.
	c.touch()
}

func (c *channel) report(err error) {
	c.openBy = never
	if c.dialing {
		c.dialing = false
		c.shard.dialing--
	}
	if opened := c.opened; opened != nil {
		c.opened = nil
		opened(err)
	}
}

// onEvent handles news from the connection manager.
func (c *channel) onEvent(e ofi.Event) {
	errno := syscall.Errno(e.Code)
	switch {
	case c.state == connecting && e.Kind == ofi.Connected && c.dialing:
		g, err := judgeAnswer(e.Data)
		if err != nil {
			c.end(err)
			return
		}
		c.greeted(g)
		c.establish()
	case c.state == connecting && e.Kind == ofi.Connected:
		c.establish()
	case c.state == connecting:
		c.end(dialFailure(e))
	case e.Kind == ofi.Disconnected:
		c.end(syscall.ECONNRESET)
	case e.Kind == ofi.Failed && errno != syscall.ETIMEDOUT && errno != syscall.EADDRNOTAVAIL:
		// Those two report a failed ARP or a failover, which a connection survives.
		c.end(brokenBy(&ofi.Error{Call: "fi_eq_read", Code: e.Code}))
	}
}

func dialFailure(e ofi.Event) error {
	if _, ok := parseGreeting(e.Data); ok { // An echo of ours is foreign too.
		if _, err := judgeAnswer(e.Data); err != nil {
			return err
		}
	}
	switch syscall.Errno(e.Code) {
	case 0, syscall.EIO, syscall.ENOPROTOOPT, syscall.ECONNRESET, syscall.ENOTCONN, syscall.EPIPE:
		return errForeignAnswer()
	}
	return setupError("connect", &ofi.Error{Call: "fi_connect", Code: e.Code})
}
