package rdm

import (
	"container/list"
	"net"
	"sync"
)

// pendingClients holds the control sockets that have yet to ask for anything.
// No limit of the listener's counts those, and each takes a descriptor.
type pendingClients struct {
	limit int

	mu    sync.Mutex
	byAge list.List
}

// add counts c until done is called, which may be more than once. Beyond the limit
// it closes the oldest, so that silent clients cannot shut out new ones.
func (p *pendingClients) add(c net.Conn) (done func()) {
	var oldest net.Conn
	p.mu.Lock()
	place := p.byAge.PushBack(c)
	if p.byAge.Len() > p.limit {
		oldest = p.byAge.Remove(p.byAge.Front()).(net.Conn)
	}
	p.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.byAge.Remove(place)
	}
}
