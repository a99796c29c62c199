package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

var data = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func onFabric(t *testing.T) (client, server *net.TCPConn) {
	client, server, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	expectCarrier(t, client, "fabric")
	return client, server
}

func expectCarrier(t *testing.T, c net.Conn, want string) {
	t.Helper()
	if got := carrier(c.(*net.TCPConn)); got != want {
		t.Fatalf("the connection is on %s, and not on %s", got, want)
	}
}

func expectData(t *testing.T, r io.Reader) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes that differ, and %v", len(got), err)
	}
}

func send(t *testing.T, c *net.TCPConn, write func() error) {
	go func() {
		if err := errors.Join(write(), c.CloseWrite()); err != nil {
			t.Error(err)
		}
	}()
}

func sendData(t *testing.T, c *net.TCPConn) {
	send(t, c, func() error {
		_, err := (&net.Buffers{data[:10], data[10:]}).WriteTo(struct{ *net.TCPConn }{c})
		return err
	})
}

func TestEveryWayToDialAndListen(t *testing.T) {
	ln := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer ln.Close()
	addr := ln.Addr().(*net.TCPAddr)
	expectCarrier(t, must(net.DialTCP("tcp", nil, addr)), "fabric")
	expectCarrier(t, must(new(net.Dialer).DialTCP(context.Background(), "tcp", netip.AddrPort{}, addr.AddrPort())), "fabric")
	expectCarrier(t, must(ln.Accept()), "fabric")
	if c, err := net.Dial("tcp", "127.0.0.1:1"); c != nil || !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatal(c, err)
	}
	must(net.Dial("udp", addr.String())).(*net.UDPConn).Close()
}

func TestOptionsCanBeSet(t *testing.T) {
	client, _ := onFabric(t)
	const userTimeout = 18
	var got int
	err := errors.Join(client.SetNoDelay(true), client.SetKeepAlive(true), client.SetLinger(1), client.SetReadBuffer(1<<20))
	for _, f := range []func(fd int) error{
		func(fd int) error { return syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, userTimeout, 1234) },
		func(fd int) (err error) {
			got, err = syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, userTimeout)
			return err
		},
	} {
		var failed error
		closed := must(client.SyscallConn()).Control(func(fd uintptr) { failed = f(int(fd)) })
		err = errors.Join(err, closed, failed)
	}
	if err != nil || got != 1234 {
		t.Fatal(got, err)
	}
}

// A rawEnd moves data through the descriptor, as gRPC does.
type rawEnd struct{ syscall.RawConn }

func (r rawEnd) Read(p []byte) (n int, err error) {
	if closed := r.RawConn.Read(func(fd uintptr) bool {
		_, _, _ = syscall.Recvfrom(int(fd), p, syscall.MSG_PEEK)
		n, err = syscall.Read(int(fd), p[:min(len(p), 5000)])
		return err != syscall.EAGAIN
	}); closed != nil || err != nil {
		return 0, errors.Join(closed, err)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (r rawEnd) writeAll(p []byte) error {
	return r.Write(func(fd uintptr) bool {
		n, _ := syscall.Write(int(fd), p)
		p = p[max(n, 0):]
		return len(p) == 0
	})
}

func TestDataGoesThroughTheDescriptor(t *testing.T) {
	client, server := onFabric(t)
	reader := rawEnd{must(server.SyscallConn())}
	server.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	server.SetReadDeadline(time.Time{})
	send(t, client, func() error { return rawEnd{must(client.SyscallConn())}.writeAll(data) })
	expectData(t, io.MultiReader(io.LimitReader(reader, 100), io.LimitReader(server, 100), reader))

	time.AfterFunc(10*time.Millisecond, func() { client.Close() })
	if _, err := (rawEnd{must(client.SyscallConn())}).Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Fatal(err)
	}
}

func TestRawPeekWaitsForMore(t *testing.T) {
	client, server := onFabric(t)
	const wanted = 100_000
	send(t, client, func() (err error) {
		for rest, n := data[:wanted], 1; err == nil && len(rest) > 0; rest, n = rest[n:], 3*n {
			n = min(n, len(rest))
			_, err = client.Write(rest[:n])
			time.Sleep(time.Millisecond)
		}
		return err
	})
	peek := func(p []byte) error {
		return must(server.SyscallConn()).Read(func(fd uintptr) bool {
			n, _, _ := syscall.Recvfrom(int(fd), p, syscall.MSG_PEEK)
			return n == len(p)
		})
	}
	peeked := make([]byte, wanted)
	if err := peek(peeked); err != nil || !bytes.Equal(peeked, data[:wanted]) {
		t.Fatal(err)
	}
	if err := peek(make([]byte, wanted+1)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatal(err)
	}
	expectData(t, io.MultiReader(server, bytes.NewReader(data[wanted:])))

	client, server = onFabric(t)
	sendData(t, client)
	if err := peek(make([]byte, len(data))); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatal(err)
	}
	expectData(t, server)
}

func TestRawReadSeesTheEndBehindUnreadBytes(t *testing.T) {
	client, server := onFabric(t)
	send(t, client, func() error { _, err := client.Write(data[:3]); return err })
	err := must(server.SyscallConn()).Read(func(fd uintptr) bool {
		poller := must(syscall.EpollCreate1(0))
		defer syscall.Close(poller)
		syscall.EpollCtl(poller, syscall.EPOLL_CTL_ADD, int(fd), &syscall.EpollEvent{Events: syscall.EPOLLRDHUP})
		n, _ := syscall.EpollWait(poller, make([]syscall.EpollEvent, 1), 0)
		return n == 1
	})
	if err != nil {
		t.Fatal(err)
	}
	expectData(t, io.MultiReader(server, bytes.NewReader(data[3:])))
}

func TestRawFunctionThatPanicsRepeatsAndLosesNothing(t *testing.T) {
	client, server := onFabric(t)
	recovered := func(call func(func(uintptr) bool) error, before func(fd int)) {
		defer func() { recover() }()
		call(func(fd uintptr) bool { before(int(fd)); panic("on purpose") })
	}
	recovered(must(client.SyscallConn()).Write, func(fd int) { syscall.Write(fd, data[:6]) })
	send(t, client, func() error { _, err := client.Write(data[6:]); return err })
	reader := rawEnd{must(server.SyscallConn())}
	first := make([]byte, 3)
	must(reader.Read(first[:1]))
	recovered(reader.RawConn.Read, func(int) {})
	recovered(reader.RawConn.Read, func(fd int) { syscall.Read(fd, first[1:]) })
	expectData(t, io.MultiReader(bytes.NewReader(first), reader))
}

func TestNoCallComesBetweenTheStepsOfARawOne(t *testing.T) {
	client, server := onFabric(t)
	const piece = 1000
	rest, written := data[:len(data)-1], make(chan error, 1)
	go must(client.SyscallConn()).Write(func(fd uintptr) bool {
		if len(rest) == len(data)-1 {
			send(t, client, func() error { _, err := client.Write(data[len(data)-1:]); written <- err; return err })
		}
		time.Sleep(10 * time.Microsecond)
		n, _ := syscall.Write(int(fd), rest[:min(len(rest), 20*piece)])
		rest = rest[max(n, 0):]
		return len(rest) == 0
	})
	head, tail := []byte{}, make(chan []byte)
	must(server.SyscallConn()).Read(func(fd uintptr) bool {
		buf := make([]byte, piece)
		n, _ := syscall.Read(int(fd), buf)
		if n > 0 && len(head) == 0 {
			go func() { tail <- must(io.ReadAll(server)) }()
		}
		head = append(head, buf[:max(n, 0)]...)
		time.Sleep(10 * time.Microsecond)
		return len(head) >= 50*piece
	})
	expectData(t, bytes.NewReader(append(head, <-tail...)))
	if err := <-written; err != nil {
		t.Fatal(err)
	}
}

func TestRawWriteThatMeetsAResetLeavesTheAnswer(t *testing.T) {
	client, server := onFabric(t)
	must(server.Write([]byte("too large")))
	server.Close()
	err := must(client.SyscallConn()).Write(func(fd uintptr) bool {
		syscall.Write(int(fd), data)
		return false
	})
	if answer, _ := io.ReadAll(client); err == nil || string(answer) != "too large" {
		t.Fatal(err, answer)
	}
}

func TestRawWriteThatTimesOutLeavesNoHole(t *testing.T) {
	client, server := onFabric(t)
	client.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	taken := 0
	err := must(client.SyscallConn()).Write(func(fd uintptr) bool {
		n, _ := syscall.Write(int(fd), data)
		taken += max(n, 0)
		return false
	})
	client.CloseWrite()
	n, readErr := io.Copy(io.Discard, server)
	whole := readErr == nil && int(n) == taken
	reset := errors.Is(readErr, syscall.ECONNRESET) && strings.Contains(fmt.Sprint(err), "the connection is reset, since")
	if !errors.Is(err, os.ErrDeadlineExceeded) || !whole && !reset {
		t.Fatal(err, readErr, n, taken)
	}
}

func TestDescriptorThatIsKeptLosesNothingSilently(t *testing.T) {
	client, _ := onFabric(t)
	if _, err := client.File(); err == nil || !strings.Contains(err.Error(), "FABRICNET_PROVIDERS=kernel") {
		t.Fatal(err)
	}
	var kept int
	must(client.SyscallConn()).Control(func(fd uintptr) { kept = int(fd) })
	if n, err := syscall.Write(kept, data[:1]); err == nil {
		t.Fatal(n)
	}
}

func TestCopiesBetweenAllKindsOfEnd(t *testing.T) {
	plain := func(t *testing.T) (client, server *net.TCPConn) {
		t.Setenv("FABRICNET_PROVIDERS", "kernel")
		defer t.Setenv("FABRICNET_PROVIDERS", "shm")
		client, server, err := pair()
		if err != nil {
			t.Fatal(err)
		}
		expectCarrier(t, client, "TCP")
		return client, server
	}
	kinds := []func(*testing.T) (_, _ *net.TCPConn){onFabric, plain}
	for _, first := range kinds {
		for _, second := range kinds {
			source, in := first(t)
			out, sink := second(t)
			sendData(t, source)
			send(t, out, func() error {
				_, limited := io.CopyN(out, in, 1000)
				_, direct := out.ReadFrom(io.LimitReader(in, 1000))
				_, rest := io.Copy(out, in)
				return errors.Join(limited, direct, rest)
			})
			file := must(os.Create(filepath.Join(t.TempDir(), "copy")))
			must(file.ReadFrom(sink))
			must(file.Seek(0, io.SeekStart))
			send(t, sink, func() error { _, err := io.Copy(sink, file); return err })
			expectData(t, out)
		}
	}
}

func TestListenerWhoseDescriptorIsTakenLosesNoClient(t *testing.T) {
	t.Setenv("FABRICNET_PROVIDERS", "shm,kernel")
	ln := must(net.Listen("tcp", "127.0.0.1:0")).(*net.TCPListener)
	defer ln.Close()
	early := must(net.Dial("tcp", ln.Addr().String())).(*net.TCPConn)
	sendData(t, early)
	file := must(ln.File())
	defer file.Close()

	client := must(net.Dial("tcp", ln.Addr().String())).(*net.TCPConn)
	expectCarrier(t, client, "TCP")
	sendData(t, client)
	var fd int
	var err error
	must(file.SyscallConn()).Control(func(socket uintptr) { fd, _, err = syscall.Accept(int(socket)) })
	expectData(t, os.NewFile(uintptr(must(fd, err)), "accepted"))

	defer must(net.Dial("tcp", ln.Addr().String())).Close()
	expectData(t, must(ln.Accept()))
	accepted := must(ln.AcceptTCP())
	must(accepted.File()).Close()
	expectCarrier(t, must(net.Dial("tcp", ln.Addr().String())), "fabric")
	expectCarrier(t, must(ln.Accept()), "fabric")
}

func TestPageIsServedOnlyWhereTheVariableSays(t *testing.T) {
	client, _ := onFabric(t)
	if _, pattern := http.DefaultServeMux.Handler(must(http.NewRequest("GET", "/debug/fabricnet", nil))); pattern != "" {
		t.Fatal(pattern)
	}
	t.Setenv("FABRICNET_PROVIDERS", "kernel")
	page := must(io.ReadAll(must(http.Get("http://" + strings.TrimSpace(os.Getenv("FABRICNET_DEBUG")))).Body))
	if !bytes.Contains(page, []byte(client.LocalAddr().String())) {
		t.Fatalf("%s", page)
	}
}
