//go:build linux && cgo && !nofabric

package ofi

/*
#cgo noescape fn_recv
#cgo nocallback fn_recv
#cgo noescape fn_send
#cgo nocallback fn_send
#include "shim.h"
*/
import "C"

import (
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

type endpoint struct {
	d         *domain
	ep        *C.struct_fid_ep
	remote    netip.AddrPort
	dest      []byte      // remote, as fi_connect takes it
	peer      C.fi_addr_t // on RDM
	sock      fd.Socket   // where Spec.KernelSockets is set
	connected bool        // Connect or Accept succeeded
	room      int         // what sock is sure to take yet
	watched   bool        // sock is among d.hangups

	hasSent  bool
	receives []C.struct_fn_post // that wait for the next send
}

func (d *domain) Open(from Path) (Endpoint, error) {
	p := from.(*path)
	var ep *C.struct_fid_ep
	open := func() (err error) {
		ep, err = create("fi_endpoint", func(out **C.struct_fid_ep) C.int { return C.fi_endpoint(d.domain, p.info, out, nil) })
		return err
	}

	var err error
	sock := p.sock
	switch {
	case d.spec.RDM:
		// It cannot be undone: ofi_rxm 1.17 crashes when an unbound endpoint closes.
		err = fd.KeepFromChildren(fd.Call{Key: callKey{"endpoint", d.spec, d.device}, Open: open})
	case d.spec.KernelSockets && p.info.handle == nil:
		sock, err = fd.CaptureSocket(open, func() { C.fi_close(&ep.fid) })
	default:
		err = open()
	}
	if err != nil {
		return nil, err
	}
	e := &endpoint{d: d, ep: ep, sock: sock}
	if !d.spec.RDM {
		e.remote, e.dest = p.Remote(), C.GoBytes(p.info.dest_addr, C.int(p.info.dest_addrlen))
	}
	return e, nil
}

func (e *endpoint) ID() uintptr { return uintptr(unsafe.Pointer(e.ep)) }

// handle spares the hot calls cgo's check of a pointer.
func (e *endpoint) handle() C.uintptr_t { return C.uintptr_t(e.ID()) }

func (e *endpoint) Enable() error {
	bind := func(to *C.struct_fid, flags C.uint64_t) error {
		return check("fi_ep_bind", C.fi_ep_bind(e.ep, to, flags))
	}
	var err error
	if e.d.spec.RDM {
		err = bind(&e.d.av.fid, 0)
	} else {
		err = bind(&e.d.eq.fid, 0)
	}
	if err == nil && e.d.strays != nil {
		err = bind(&e.d.strays.fid, 0)
	}
	if err == nil {
		err = bind(&e.d.cq.fid, C.FI_TRANSMIT|C.FI_RECV)
	}
	if err != nil {
		return err
	}
	enable := func() error { return check("fi_enable", C.fn_enable(e.ep)) }
	if e.d.spec.RDM {
		// It cannot be undone: see abandonQueue.
		return fd.KeepFromChildren(fd.Call{Key: callKey{"enable", e.d.spec, e.d.device}, Open: enable})
	}
	return enable()
}

func (e *endpoint) Connect(data []byte) error {
	if e.d.spec.RDM {
		return e.insert(data)
	}
	err := check("fi_connect", C.fi_connect(e.ep, unsafe.Pointer(&e.dest[0]), unsafe.Pointer(&data[0]), C.size_t(len(data))))
	e.connected = err == nil
	return err
}

// insert adds the peer to the address vector. The provider reads as much as
// it expects, so a peer's short name is padded and a string is terminated.
func (e *endpoint) insert(name []byte) error {
	padded := make([]byte, len(name)+C.FN_CM_DATA)
	copy(padded, name)
	var peer C.fi_addr_t
	ret := C.fi_av_insert(e.d.av, unsafe.Pointer(&padded[0]), 1, &peer, 0, nil)
	if ret == 0 {
		ret = -C.FI_EINVAL
	}
	e.peer, e.remote = peer, parseSockaddr(name)
	return check("fi_av_insert", ret)
}

func (e *endpoint) Accept(data []byte) error {
	if e.d.spec.KernelSockets {
		e.sock.Deepen()
	}
	err := check("fi_accept", C.fi_accept(e.ep, unsafe.Pointer(&data[0]), C.size_t(len(data))))
	e.connected = err == nil
	return err
}

func (e *endpoint) Name() ([]byte, error) { return localName(&e.ep.fid) }

func localName(fid *C.struct_fid) ([]byte, error) {
	return nameOf("fi_getname", func(buf unsafe.Pointer, size *C.size_t) C.int { return C.fi_getname(fid, buf, size) })
}

func (e *endpoint) Addrs() (local, remote netip.AddrPort) {
	name, _ := e.Name() // The caller makes do with the zero address.
	local, remote = parseSockaddr(name), e.remote
	if ip := local.Addr(); ip.Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "" { // verbs drops it.
		zone, _ := fd.InterfaceOf(ip) // Then it stays without.
		local = netip.AddrPortFrom(ip.WithZone(zone), local.Port())
		remote = netip.AddrPortFrom(remote.Addr().WithZone(zone), remote.Port())
	}
	return local, remote
}

func (e *endpoint) post(p Post) C.struct_fn_post {
	return C.struct_fn_post{
		buf:     C.uintptr_t(uintptr(unsafe.Pointer(unsafe.SliceData(p.Buf)))),
		len:     C.uintptr_t(len(p.Buf)),
		desc:    C.uintptr_t(p.Desc),
		context: C.uintptr_t(uintptr(e.d.contexts) + uintptr(p.Op)*C.sizeof_struct_fi_context2),
	}
}

func posted(call string, ret C.int) error {
	if ret == -C.FI_EAGAIN {
		return ErrAgain
	}
	return check(call, ret)
}

func (e *endpoint) Recv(posts []Post) (int, error) {
	if e.d.failure != nil { // This stops an endpoint that was being opened at the time.
		return 0, e.d.failure
	}
	for _, p := range posts {
		e.receives = append(e.receives, e.post(p))
	}
	if e.hasSent {
		return len(posts), nil
	}
	defer func() { e.receives = nil }()
	e.d.drained = false // A message may be waiting for a receive.
	for done := 0; done < len(posts); {
		ret := C.fn_recv(e.handle(), e.source(), &e.receives[done], C.int(len(posts)-done))
		if ret < 0 {
			return done, posted("fi_recv", ret)
		}
		done += int(ret)
	}
	return len(posts), nil
}

// source returns whose messages a receive takes.
func (e *endpoint) source() C.fi_addr_t {
	if e.d.spec.Directed {
		return e.peer
	}
	return ^C.fi_addr_t(0) // FI_ADDR_UNSPEC
}

// peerHungUp comes before each send. One that failed would make the provider
// drop the messages that are still in the socket.
func (e *endpoint) peerHungUp() bool {
	if e.d.hangups == nil {
		return false
	}
	if !e.watched {
		e.watched = true
		e.d.hangups.Add(e.sock)
		e.sock.Deepen() // Before it had connected, that would have bounded a dialer's window.
	}
	return e.d.hangups.Has(e.sock)
}

func (e *endpoint) Send(p Post) error     { return e.send("fi_send", p, false) }
func (e *endpoint) Inject(b []byte) error { return e.send("fi_inject", Post{Buf: b}, true) }

// send takes one call into C, with the receives that have waited for it.
func (e *endpoint) send(call string, p Post, inject bool) error {
	if e.peerHungUp() {
		return ErrAgain
	}
	e.d.drained, e.hasSent, e.room = false, true, e.room-len(p.Buf)-fd.WriteOverhead
	var sent C.struct_fn_sent
	e.d.drive(func() {
		sent = C.fn_send(e.handle(), e.source(), unsafe.SliceData(e.receives), C.int(len(e.receives)), e.peer, e.post(p), C.bool(inject))
	})
	if e.receives = slices.Delete(e.receives, 0, int(sent.received)); len(e.receives) > 0 {
		call = "fi_recv"
	}
	return posted(call, sent.ret)
}

func (e *endpoint) Silence() (time.Duration, bool) { return e.sock.Silence() }

func (e *endpoint) Acknowledged() uint64 { return e.sock.Acknowledged() }

func (e *endpoint) Flushed() bool {
	if !e.sock.Flushed() {
		return false
	}
	if e.room > 0 {
		return true
	}
	// The provider completes short sends that a full socket has refused, and keeps their
	// bytes. It passes those on if there is room now.
	e.d.drained = false
	e.d.hangups.Check()
	C.fi_cq_read(e.d.cq, nil, 0)
	if room := e.sock.Room() / 2; e.sock.Flushed() { // Short segments take more room than their bytes.
		e.room = room
	}
	return e.room > 0
}

func (e *endpoint) Close() {
	if e.watched {
		e.d.hangups.Remove(e.sock)
	}
	// Shutting down reaches the peer even if a child holds the socket.
	if e.connected && !e.d.spec.NoShutdown {
		C.fi_shutdown(e.ep, 0)
	}
	if e.d.spec.RDM {
		e.d.abandonQueue()
	}
	if e.d.muted {
		e.d.drained = false
	}
	e.sock.CloseBy(func() { C.fi_close(&e.ep.fid) })
}
