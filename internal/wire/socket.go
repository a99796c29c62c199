package wire

import "encoding/binary"

// These formats are those of an endpoint's control sockets.

// Knock is the first byte on a control socket that goes to the port of its own provider. No handshake of
// libfabric's begins that way, so a listener on tcp that does not expect the socket ends it at once.
const Knock = 0xff

// SecretLen is the size of a secret, which comes before a control socket's notices.
const SecretLen = 16

// A Secret shows that a socket and an endpoint lead to the same two processes.
type Secret struct {
	// Token has come from the listener over the fabric, so no plain client can begin with it.
	Token uint64
	// Nonce goes back over the fabric, so only the owner of the TCP port can vouch for the endpoint.
	Nonce uint64
}

// Bytes encodes s.
func (s Secret) Bytes() []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, s.Token), s.Nonce)
}

// ParseSecret reports false if b is too short.
func ParseSecret(b []byte) (Secret, bool) {
	if len(b) < SecretLen {
		return Secret{}, false
	}
	return Secret{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}, true
}

// A NoticeKind is what a notice says.
type NoticeKind uint8

// These are the kinds of notice. Unless it says otherwise, Count is the number of the last message that the sender's endpoint has packed.
const (
	// NoticeSpill says that the sender has left the fabric.
	NoticeSpill NoticeKind = iota + 1
	// NoticeFrames has the body of a message, and Count is its number.
	NoticeFrames
	// NoticeMark ends a spill. The sender returns to the fabric once a header there has counted it.
	NoticeMark
	// NoticeEnd says that the sender ends the endpoint, so the end of the socket is not its exit.
	NoticeEnd
	// NoticeReceived says that the sender has Count messages.
	NoticeReceived
	// NoticeLost says that the sender has closed the libfabric endpoint that came with this socket.
	NoticeLost
	// NoticeMoved is the first spill of an endpoint that has moved to this socket.
	NoticeMoved

	// These two wake an end whose provider cannot. They count all messages on the fabric.
	NoticeAsleep // The sender sleeps, and has received Count messages.
	NoticeSent   // The sender has sent Count messages, which is more.
)

const (
	// NoticeLen is the size of a notice without its body.
	NoticeLen = 12
	// MaxNoticeBody is the body of the largest message.
	MaxNoticeBody = MaxReceive + Headroom - HeaderLen
)

// A Notice is what a control socket carries.
type Notice struct {
	Kind  NoticeKind
	Count uint64
	Body  []byte
}

// Head returns what precedes the body.
func (n Notice) Head() (b [NoticeLen]byte) {
	binary.LittleEndian.PutUint32(b[:], uint32(n.Kind)|uint32(len(n.Body))<<8)
	binary.LittleEndian.PutUint64(b[4:], n.Count)
	return b
}

// NextNotice returns the first notice in b, and its size. That is 0 if b has only a part of it.
func NextNotice(b []byte) (n Notice, size int, err error) {
	if len(b) < NoticeLen {
		return n, 0, nil
	}
	kind, length := NoticeKind(b[0]), int(binary.LittleEndian.Uint32(b)>>8)
	switch {
	case kind < NoticeSpill || kind > NoticeSent || length > MaxNoticeBody:
		return n, 0, Violation("its control socket has a notice of kind %d, with %d bytes", kind, length)
	case len(b) < NoticeLen+length:
		return n, 0, nil
	}
	return Notice{kind, binary.LittleEndian.Uint64(b[4:]), b[NoticeLen:][:length]}, NoticeLen + length, nil
}
