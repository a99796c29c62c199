package sim_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/sim"
)

// A model judges a history by what TCP would have done. It knows nothing of how the library works.
type model struct {
	*history
	physics    sim.Physics
	violations []string
}

const (
	// prompt is the longest that anything may take while nothing is wrong. A wake-up
	// that is lost, and made up for by a timer, takes longer.
	prompt = 90 * time.Millisecond
	// recovery is how long a fault's effects may outlast it.
	recovery = 2 * time.Second
)

func newModel(s *scenario) *model { return &model{history: s.history, physics: s.physics} }

func (m *model) violationf(format string, args ...any) {
	m.violations = append(m.violations, fmt.Sprintf(format, args...))
}

func (m *model) judge() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, d := range m.dials {
		m.judgeDial(d)
	}
	for _, e := range m.ends {
		if e.garbled != nil {
			m.violationf("%v got wrong bytes: %v", e, e.garbled)
		}
		if peer, known := m.peerOf(e); known {
			connection{m, e, peer}.judge()
		}
	}
	return m.violations[:min(len(m.violations), 10)]
}

// peerOf returns nil if no program has had the other end. After a restart, two connections
// may have had the same addresses, and it is then unknown which ends belong together.
func (m *model) peerOf(e *end) (peer *end, known bool) {
	for _, other := range m.ends {
		if other != e && other.id == e.id {
			client, server := e, other
			if e.dial == nil {
				client, server = other, e
			}
			if peer != nil || client.dial == nil || server.dial != nil || !client.dial.overlaps(server.listening.possibly) {
				return nil, false
			}
			peer = other
		}
	}
	return peer, true
}

// faults returns those of the given kinds, or of any, that have met one of the machines in a span of time.
func (m *model) faults(machines []netip.Addr, during span, kinds ...faultKind) (found []*disturbance) {
	for _, d := range m.disturbances {
		if slices.Contains(machines, d.process.Addr) && d.overlaps(during) && (kinds == nil || slices.Contains(kinds, d.kind)) {
			found = append(found, d)
		}
	}
	return found
}

// troubled reports whether anything was wrong with one of the machines in a span of time, or just before.
func (m *model) troubled(machines []netip.Addr, during span) bool {
	during.from -= recovery
	return slices.ContainsFunc(m.faults(machines, during), func(d *disturbance) bool {
		return d.kind != killed || d.from >= during.from
	})
}

// longest returns the length of the longest time without a break in which any of the faults lasted.
func longest(faults []*disturbance) (length time.Duration) {
	run := span{to: -forever}
	for _, d := range faults { // They are in the order in which they began.
		if d.from > run.to+recovery {
			run.from = d.from
		}
		run.to = max(run.to, d.to)
		length = max(length, run.length())
	}
	return length
}

func (m *model) deathOf(p *process) time.Duration {
	for _, d := range m.disturbances {
		if d.kind == killed && d.process == p {
			return d.from
		}
	}
	return forever
}

// healthyServer returns the process that listened where d has dialed, if that did so throughout
// a span of time in which nothing was wrong.
func (m *model) healthyServer(d *dial, during span) *process {
	if m.troubled([]netip.Addr{d.process.Addr, d.server.Addr()}, during) {
		return nil
	}
	for _, l := range m.listenings {
		if l.process.Addr == d.server.Addr() && l.surely.from <= during.from && during.to < l.surely.to {
			return l.process
		}
	}
	return nil
}

func (m *model) judgeDial(d *dial) {
	if d.to >= m.deathOf(d.process) {
		return
	}
	machines := []netip.Addr{d.process.Addr, d.server.Addr()}
	possible := m.troubled(machines, d.span) || slices.ContainsFunc(m.listenings, func(l *listening) bool {
		return l.process.Addr == d.server.Addr() && l.possibly.overlaps(d.span)
	})
	if d.err == nil && !possible {
		m.violationf("%v connected at %v, though nothing listened", d.process, d.to)
	}
	if d.timeout != 0 && d.length() > d.timeout+prompt && len(m.faults(machines, d.span, paused)) == 0 {
		m.violationf("%v dialed for %v with a timeout of %v", d.process, d.length(), d.timeout)
	}
	timedOut := d.timeout != 0 && d.length() >= d.timeout && os.IsTimeout(d.err)
	switch server := m.healthyServer(d, d.span); {
	case server == nil, gapInDialing(d):
	case server.backlog != 0 && (d.err == nil || os.IsTimeout(d.err) && d.length() >= cmp.Or(d.timeout, 2*time.Minute)): // It has waited for Accept.
	case d.err != nil && !timedOut:
		m.violationf("%v could not dial a healthy listener at %v: %v", d.process, d.to, d.err)
	case d.length() > d.process.LoadTime+prompt:
		m.violationf("%v took %v to dial a healthy listener, from %v", d.process, d.length(), d.from)
	}
}

// A connection is the view from one end. Its peer is nil if no program has had that.
type connection struct {
	*model
	end, peer *end
}

func (c connection) machines() []netip.Addr {
	return []netip.Addr{netip.MustParseAddrPort(c.end.id.client).Addr(), netip.MustParseAddrPort(c.end.id.server).Addr()}
}

// life returns the time from before the dial up to the given one.
func (c connection) life(until time.Duration) span {
	switch {
	case c.end.dial != nil:
		return span{c.end.dial.from, until}
	case c.peer != nil:
		return span{c.peer.dial.from, until}
	}
	return span{0, until}
}

func (c connection) judge() {
	e, death := c.end, c.deathOf(c.end.process)
	for _, call := range slices.Concat(e.reads, e.writes) {
		if call.to < death {
			c.judgeEnding(call)
		}
	}
	for _, read := range e.reads {
		if read.to < death {
			c.judgeRead(read)
		}
	}
	for _, write := range e.writes {
		if write.to < death && !e.echoes && c.peer != nil && !c.peer.echoes {
			c.judgeWrite(write)
		}
	}
	if c.peer == nil && e.dial != nil && !e.aborted && c.owedAccept(e.opened+prompt) {
		c.violationf("%v has never been accepted", e)
	}
	if e.closing.to < death && e.closing.length() > prompt && c.closeMustBePrompt() {
		c.violationf("%v took %v to close, from %v", e, e.closing.length(), e.closing.from)
	}
}

// closeMustBePrompt reports whether nothing but the peer's process was in trouble.
func (c connection) closeMustBePrompt() bool {
	during := span{c.end.closing.from - recovery, c.end.closing.to}
	return len(c.faults(c.machines(), during, cut)) == 0 && len(c.faults([]netip.Addr{c.end.process.Addr}, during, paused)) == 0
}

// slowed reports whether the connection may have been held up in a span of time.
func (c connection) slowed(during span) bool { return c.troubled(c.machines(), during) }

// judgeEnding asks whether a call had a reason to end as and when it did.
func (c connection) judgeEnding(call *call) {
	e := c.end
	if late := call.to - max(call.from, min(call.deadline, e.closing.from)); late > prompt && len(c.faults(c.machines(), call.span, paused)) == 0 {
		c.violationf("%v: %v, %v after its deadline or Close", e, call, late)
	}
	var justified bool
	switch {
	case call.err == nil:
		justified = call.n > 0 || e.echoes
	case errors.Is(call.err, io.EOF):
		justified = true // judgeRead has more to ask.
	case errors.Is(call.err, os.ErrDeadlineExceeded):
		justified = call.to >= call.deadline
	case errors.Is(call.err, net.ErrClosed):
		justified = call.to >= e.closing.from
	case errors.Is(call.err, syscall.ECONNRESET), errors.Is(call.err, syscall.EPIPE), errors.Is(call.err, syscall.ETIMEDOUT):
		justified = c.mayBreak(call)
	}
	if !justified {
		c.violationf("%v: %v, at %v, for no reason that TCP would have", e, call, call.to)
	}
}

// mayBreak reports whether a call on TCP could have found the connection broken.
func (c connection) mayBreak(call *call) bool {
	e, peer := c.end, c.peer
	if peer == nil {
		return e.dial == nil || !c.owedAccept(call.to)
	}
	if c.keepAliveMayExpire(call.to) {
		return true
	}
	closed, died := peer.closing.from <= call.to, c.deathOf(peer.process) <= call.to
	switch {
	case !closed && !died:
		return false
	case call.name != "a read":
		return true
	case peer.aborted, peer.got < e.mayHaveSent(), peer.echoes && peer.writes[0].err != nil:
		return true // Data that the peer has not read draws a reset.
	}
	return c.gapInExiting(call)
}

// owedAccept reports whether nothing, up to the given time, could have kept a dialed connection from Accept.
func (c connection) owedAccept(until time.Duration) bool {
	d := c.end.dial
	server := c.healthyServer(d, span{d.from, until})
	return server != nil && server.backlog == 0 && !gapInDialing(d)
}

// mayHaveSent counts all of a write that has not returned.
func (e *end) mayHaveSent() int64 {
	if last := len(e.writes) - 1; last >= 0 && e.writes[last].to == forever {
		return e.sent + int64(e.writes[last].size)
	}
	return e.sent
}

// keepAliveMayExpire reports whether a cut has lasted for as long as one end's probes wait.
func (c connection) keepAliveMayExpire(by time.Duration) bool {
	length := longest(c.faults(c.machines(), c.life(by), cut))
	return slices.ContainsFunc([]*end{c.end, c.peer}, func(e *end) bool {
		const probes = 9
		if interval := cmp.Or(e.process.config.KeepAlive, 15*time.Second); interval > 0 {
			return length >= (probes-1)*interval
		}
		return length >= 90*time.Second // TCP gives up on data that nobody acknowledges.
	})
}

func (c connection) judgeRead(read *call) {
	e, peer := c.end, c.peer
	atEOF := errors.Is(read.err, io.EOF)
	if peer == nil {
		// A dial that gave up may leave a connection that ends at once. A listener resets those that it drops.
		if read.n > 0 || atEOF && e.dial != nil && !c.slowed(c.life(read.to)) {
			c.violationf("%v: %v, though no program had the other end", e, read)
		}
		return
	}
	peerDeath := c.deathOf(peer.process)
	if read.offset+int64(read.n) > peer.mayHaveSent() {
		c.violationf("%v: %v, but the peer has written only %d", e, read, peer.sent)
	}
	if owed := c.owedBytes(read); read.offset < owed {
		c.violationf("%v: %v, but the peer's writes have taken %d", e, read, owed)
	}
	// since is when the read could have returned, had the network taken no time.
	since := forever
	switch {
	case atEOF && read.to < min(peer.finishing, peerDeath):
		c.violationf("%v: %v, though the peer had not finished", e, read)
	case atEOF && read.offset < peer.sentBy(peerDeath):
		c.violationf("%v: %v, but the peer has written %d", e, read, peer.sentBy(peerDeath))
	case atEOF:
		since = peer.finishing
	case !peer.echoes && (read.err == nil || errors.Is(read.err, os.ErrDeadlineExceeded)):
		if i := slices.IndexFunc(peer.writes, func(w *call) bool { return w.offset+int64(w.n) > read.offset }); i >= 0 {
			since = peer.writes[i].from
		}
	}
	if wait := (span{max(since, read.from), read.to}); wait.length() > prompt && !c.slowed(wait) {
		c.violationf("%v: %v, %v after the peer had sent that", e, read, wait.length())
	}
}

// owedBytes returns what must have come before a read that has found the connection reset.
func (c connection) owedBytes(read *call) int64 {
	peer, death := c.peer, c.deathOf(c.peer.process)
	switch {
	case !errors.Is(read.err, syscall.ECONNRESET), peer.id.provider == "kernel", peer.aborted, peer.echoes:
		return 0
	case c.keepAliveMayExpire(read.to), c.gapInFlight(death):
		return 0
	case peer.finished < death:
		return peer.sentBy(peer.finished)
	}
	return peer.sentBy(death - c.flightTime())
}

// unreadAllowance is how much can be written to a peer that is not reading.
func (c connection) unreadAllowance() int64 {
	switch peer := c.peer; {
	case peer.id.provider == "kernel":
		return int64(c.physics.SocketBuffer)
	case peer.process.config.ReadBuffer != 0, peer.readBuffer != 0:
		return 256 << 10
	}
	return 4 << 20
}

// judgeWrite asks whether a write has waited for a reader that had room for it.
func (c connection) judgeWrite(write *call) {
	peer, upTo := c.peer, write.offset+int64(write.size)
	if write.err == nil {
		upTo = write.offset + int64(write.n)
	}
	since := peer.hadRead(upTo - c.unreadAllowance())
	if peer.readBuffer != 0 && c.end.id.provider != "kernel" { // Simulated sockets have buffers of one size.
		// Room that reads have made is announced only once there is much of it.
		size, room := int64(peer.readBuffer), peer.opened
		if upTo > size {
			room = peer.hadRead(upTo - size*3/4)
		}
		since = min(since, max(peer.readBufferFrom, room))
	}
	if wait := (span{max(since, write.from), write.to}); wait.length() > prompt && !c.slowed(wait) && !c.gapInWindows() {
		c.violationf("%v: %v, %v after the peer had room for that", c.end, write, wait.length())
	}
}

// hadRead returns when the end's reads first came to n bytes.
func (e *end) hadRead(n int64) time.Duration {
	if n <= 0 {
		return e.opened
	}
	if i := slices.IndexFunc(e.reads, func(r *call) bool { return r.offset+int64(r.n) >= n }); i >= 0 {
		return e.reads[i].to
	}
	return forever
}

// sentBy counts the writes that had returned by then.
func (e *end) sentBy(t time.Duration) (n int64) {
	for _, w := range e.writes {
		if w.to < t {
			n += int64(w.n)
		}
	}
	return n
}
