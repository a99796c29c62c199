package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A message is one that has been composed for the fabric.
type message struct {
	buffer
	start, len int    // where it lies in the buffer
	seq        uint64 // the count of the fabric's messages up to this one
	framed     bool
	number     uint64 // the endpoint's, if it is framed
	end        uint64 // its position in the flight
}

func (m message) bytes() []byte { return m.Bytes[m.start:][:m.len] }
func (m message) body() []byte  { return m.bytes()[wire.HeaderLen:] }

// A send is a message that the provider has, and will complete.
type send struct {
	message
	done bool
}

// A sendRing keeps each message with frames until the peer has acknowledged it, so that it
// can be sent again on the socket, and any message for as long as the provider has it.
type sendRing struct {
	buffers *buffers

	kept      ring.Ring[message] // They own their buffers.
	keptBytes int
	sends     ring.Ring[send] // Those without frames own their buffers.
	completed uint64          // the sends that have left
	// unposted is a message that the provider has had no room for.
	unposted message

	lastFramed message // It does not own its buffer.
	// These are the endpoint's numbers of the last message that was posted, that has completed, and that the peer has.
	posted, done, acked uint64
}

// add takes a message that has just been composed. It stays unposted until notePosted.
func (r *sendRing) add(m message) {
	r.unposted = m
	if m.framed {
		r.kept.Push(m)
		r.keptBytes, r.lastFramed = r.keptBytes+m.len, m
	}
}

func (r *sendRing) notePosted(injected bool) {
	m := r.unposted
	r.unposted, r.posted = message{}, max(r.posted, m.number)
	switch {
	case !injected:
		r.sends.Push(send{message: m})
	case !m.framed:
		r.buffers.put(m.buffer)
	}
}

// complete takes the completion of the i'th send. It returns the flight's position up to which all have completed.
func (r *sendRing) complete(i int) (position uint64) {
	r.sends.At(i).done = true
	for r.sends.Len() > 0 && r.sends.At(0).done {
		m := r.sends.Pop()
		r.completed++
		if !m.framed {
			r.buffers.put(m.buffer)
		} else {
			r.done, position = m.number, m.end
		}
	}
	return position
}

// acknowledge says that the peer has so many of the fabric's messages. It returns the flight's position of the last.
func (r *sendRing) acknowledge(seq uint64) (position uint64) {
	for i := 0; i < r.kept.Len() && r.kept.At(i).seq <= seq; i++ {
		r.acked, position = r.kept.At(i).number, r.kept.At(i).end
	}
	// A peer may claim to have a message that the provider still reads, or has yet to get.
	if r.unposted.Buf != nil {
		seq = min(seq, r.unposted.seq-1)
	}
	if r.sends.Len() > 0 {
		seq = min(seq, r.sends.At(0).seq-1)
	}
	for r.kept.Len() > 0 && r.kept.At(0).seq <= seq {
		m := r.kept.Pop()
		r.keptBytes -= m.len
		r.buffers.put(m.buffer)
	}
	return position
}

// withProvider reports whether the provider has yet to take or to complete a message with frames.
func (r *sendRing) withProvider() bool {
	for i := range r.sends.Len() {
		if r.sends.At(i).framed {
			return true
		}
	}
	return r.unposted.framed
}

// after returns the first message that is kept, with a number above the given one.
func (r *sendRing) after(number uint64) (m message, ok bool) {
	for i := range r.kept.Len() {
		if m = *r.kept.At(i); m.number > number {
			return m, true
		}
	}
	return m, false
}

// renumber has all messages in the ring count for no more than the given one, which the peer has. They
// are another endpoint's, or their fabric has failed.
func (r *sendRing) renumber(peerHas uint64) {
	r.posted, r.done, r.acked, r.unposted.number, r.lastFramed.number = peerHas, peerHas, peerHas, peerHas, peerHas
	for i := range r.kept.Len() {
		r.kept.At(i).number = peerHas
	}
	for i := range r.sends.Len() {
		r.sends.At(i).number = peerHas
	}
}

// release follows the closing of the libfabric endpoint.
func (r *sendRing) release() {
	if r.unposted.Buf != nil {
		r.notePosted(true)
	}
	for r.sends.Len() > 0 {
		if m := r.sends.Pop(); !m.framed {
			r.buffers.put(m.buffer)
		}
	}
	for r.kept.Len() > 0 {
		r.buffers.put(r.kept.Pop().buffer)
	}
	r.keptBytes = 0
}
