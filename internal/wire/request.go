package wire

import (
	"bytes"
	"encoding/binary"
	"net/netip"
)

// These formats are those of the sockets that connect the endpoints of RDM providers and of shm.

// MaxRecord bounds a record: a request, an endpoint's name or a reason.
const MaxRecord = 4096

// AppendRecord appends a record and its length, cutting it to MaxRecord.
func AppendRecord(b, record []byte) []byte {
	record = record[:min(len(record), MaxRecord)]
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(record))), record...)
}

// A Request follows a dialer's hello. It has the connection's addresses, as the dialer sees them.
type Request struct{ Dialer, Listener netip.AddrPort }

// Bytes encodes r.
func (r Request) Bytes() []byte { return []byte(r.Dialer.String() + " " + r.Listener.String()) }

// ParseRequest reports false if b is malformed.
func ParseRequest(b []byte) (r Request, ok bool) {
	dialer, listener, _ := bytes.Cut(b, []byte(" "))
	ok = r.Dialer.UnmarshalText(dialer) == nil && r.Listener.UnmarshalText(listener) == nil
	return r, ok && r.Dialer.IsValid() && r.Listener.IsValid()
}
