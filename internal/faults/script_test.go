//go:build linux

package faults

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A script tells a peer what to do. The zero value is an echo server on the
// provider under test.
type script struct {
	fabricnet.Config
	Role   role
	Size   int    // for the roles that have one
	Addr   string // to listen on, or to dial
	Dials  int    // connections to make; with none, the peer listens
	AtOnce bool   // make them side by side
	Plain  bool   // listen with package net
	Squat  string // a Unix socket to listen on, and nothing else

	Backlog   int  // if set, the peer listens with it and never accepts
	Becomes   int  // if set, the user and group that the peer becomes once it listens
	Endpoints int  // the most that its listener takes
	Crowd     int  // if set, the peer accepts so many, and then echoes one byte on each in turn
	Computing int  // goroutines that compute without end, once the peer is ready
	Cued      bool // the peer waits for a cue before it computes or leaves

	Piece  int           // if set, the most that a leaving peer writes in one call
	Ending ending        // how a leaving peer goes
	Wait   time.Duration // after which a stuffing peer takes a connection for full
}

// A role is what a peer does with each connection.
type role int

const (
	echoing     role = iota
	ignoring         // never reads, writes or closes
	flooding         // writes without end, and discards what comes
	pouring          // writes without end
	sinking          // discards what comes, and closes at EOF
	leaving          // writes Size bytes of the zero flow, and goes as Ending says
	reporting        // is leaving, but says so after each Close, and stays
	visiting         // exchanges one byte, closes and exits
	halfClosing      // writes Size bytes of the zero flow, half-closes, prints whether it could, and never reads
	checking         // reads Size bytes of the zero flow and EOF, and prints whether it could
	browsing         // prints the reply to one HTTP request, and then is checking
	introducing      // writes an introduction, and then echoes
	tallying         // reads the zero flow to its end, and prints a tally
	stuffing         // dials only: writes up to Size bytes of the zero flow as far as they are taken, and prints their sum
	calling          // talks to a peer that is introducing, and prints a callReport
	sorting          // is sinking if the first byte is uploadMark, and else echoes the rest
)

// An introduction is how a peer sees one of its connections.
type introduction struct {
	Process       process
	Serial        int64 // It is 1 for the peer's first connection.
	Local, Remote string
	Shared        bool
}

var introductions atomic.Int64

// runPeer is a peer's main function. It lasts until its input closes.
func runPeer() error {
	var s script
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return err
	}
	start := s.listen
	if s.Squat != "" {
		start = s.squat
	}
	if s.Dials > 0 {
		start = s.dial
	}
	if err := start(); err != nil {
		fmt.Println(err)
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// squat gives each dialer a refusal that would end its dial, if it were believed.
func (s script) squat() error {
	ln, err := net.Listen("unix", s.Squat)
	if err != nil {
		return err
	}
	fmt.Println("ready", s.Squat)
	go acceptLoop(ln, func(c net.Conn) { //nolint:errcheck // It ends with the process.
		_, _ = c.Write(wire.Greet(wire.RefusedBacklog, 0).Bytes()) // The dialer may have gone.
	})
	return nil
}

func (s script) dial() error {
	conns := make([]net.Conn, s.Dials)
	workers := 1
	if s.AtOnce {
		workers = s.Dials
	}
	if err := repeat(s.Dials, workers, func(i int) (err error) {
		conns[i], err = (&fabricnet.Dialer{Config: s.Config}).Dial("tcp", s.Addr)
		return err
	}); err != nil {
		return err
	}
	fmt.Println("ready", s.Addr)
	s.begin()
	if s.Role == leaving {
		s.leave(conns...)
	}
	if s.Role == reporting {
		return s.report(conns)
	}
	if s.Role == stuffing {
		go s.stuff(conns)
		return nil
	}
	for _, c := range conns {
		go s.play(c)
	}
	return nil
}

func (s script) listen() error {
	listen := (&fabricnet.ListenConfig{Config: s.Config, Backlog: s.Backlog, MaxEndpoints: s.Endpoints}).Listen
	if s.Plain {
		listen = new(net.ListenConfig).Listen
	}
	ln, err := listen(context.Background(), "tcp", s.Addr)
	if err != nil {
		return err
	}
	if s.Becomes != 0 {
		if err := errors.Join(syscall.Setgid(s.Becomes), syscall.Setuid(s.Becomes)); err != nil {
			return err
		}
	}
	fmt.Println("ready", ln.Addr())
	go func() { log.Fatal("peer: ", s.serve(ln)) }()
	s.begin()
	return nil
}

// serve returns only if it fails.
func (s script) serve(ln net.Listener) error {
	switch {
	case s.Backlog > 0:
		keepForever(ln)
	case s.Crowd > 0:
		return serveCrowd(ln, s.Crowd)
	}
	for {
		if err := acceptLoop(ln, s.play); !errors.Is(err, syscall.EMFILE) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// serveCrowd spares the race detector a goroutine for each connection, which
// would cost it far more than the connection does.
func serveCrowd(ln net.Listener, n int) (err error) {
	conns := make([]net.Conn, n)
	for i := range conns {
		if conns[i], err = ln.Accept(); err != nil {
			return err
		}
	}
	for _, c := range conns {
		if _, err := io.CopyN(struct{ io.Writer }{c}, c, 1); err != nil {
			return err
		}
	}
	keepForever(ln, conns)
	return nil
}

// keepForever keeps the garbage collector from closing things. It never returns.
func keepForever(things ...any) {
	for {
		time.Sleep(time.Hour)
		runtime.KeepAlive(things)
	}
}

// begin follows the peer's saying that it is ready.
func (s script) begin() {
	if s.Cued {
		_, _ = os.Stdin.Read(make([]byte, 1)) // The end of the input will do too.
		fmt.Println("cued")
	}
	for range s.Computing {
		go compute()
	}
}

// compute gives up its processor only when it is preempted.
func compute() {
	for x := uint64(1); x != 0; { // An odd number stays odd.
		x *= 3
	}
}

// play leaves it to the test, at the other end, to judge a broken connection.
func (s script) play(c net.Conn) {
	defer c.Close()
	switch s.Role {
	case echoing:
		echo(c)
	case ignoring:
		select {}
	case flooding:
		go discard(c)
		fallthrough
	case pouring:
		_ = new(flow).write(c, math.MaxInt)
	case sinking:
		discard(c)
	case leaving:
		s.leave(c)
	case visiting:
		if err := errors.Join(new(flow).write(c, 1), new(flow).read(c, 1), c.Close()); err != nil {
			log.Fatal("peer: ", err)
		}
		os.Exit(0)
	case halfClosing:
		fmt.Println(errors.Join(new(flow).write(c, s.Size), c.(*fabricnet.Conn).CloseWrite()))
		select {}
	case browsing:
		fmt.Println(browse(c))
		fallthrough
	case checking:
		fmt.Println(new(flow).finish(c, s.Size))
	case introducing:
		info, _ := fabricnet.InfoOf(c)
		_ = json.NewEncoder(c).Encode(introduction{self, introductions.Add(1), c.LocalAddr().String(), c.RemoteAddr().String(), info.Shared})
		echo(c)
	case calling:
		_ = json.NewEncoder(os.Stdout).Encode(callOn(c))
	case sorting:
		var first [1]byte
		if _, err := c.Read(first[:]); err == nil && first[0] != uploadMark {
			echo(c)
		} else {
			discard(c)
		}
	case tallying:
		fmt.Println(readTally(c))
	}
}

// browse returns the body of the reply to one request, or what went wrong.
func browse(c net.Conn) any {
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: test\r\n\r\n"); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	return string(body)
}

func (s script) report(conns []net.Conn) error {
	for _, c := range conns {
		if err := errors.Join(new(flow).write(c, s.Size), c.Close()); err != nil {
			return err
		}
		fmt.Println("closed")
	}
	return nil
}

// stuff never returns.
func (s script) stuff(conns []net.Conn) {
	fmt.Println(stuff(conns, s.Size, s.Wait))
	keepForever(conns)
}

// leave never returns.
func (s script) leave(conns ...net.Conn) {
	for _, c := range conns {
		for out := new(flow); out.done < s.Size; {
			if err := out.write(c, min(cmp.Or(s.Piece, s.Size), s.Size-out.done)); err != nil {
				log.Fatal("peer: ", err)
			}
		}
		if err := s.Ending.apply(c.(*fabricnet.Conn)); err != nil {
			log.Fatal("peer: ", err)
		}
	}
	if s.Ending == byKill {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // The test checks how the peer ended.
	}
	os.Exit(0)
}

// echo sends back what c receives and closes it. An error becomes a reset, so
// that EOF always means that everything came back.
func echo(c net.Conn) {
	defer c.Close()
	buf := make([]byte, 256) // Small until the connection is busy, since thousands may idle.
	for {
		n, err := c.Read(buf)
		if err == nil {
			_, err = c.Write(buf[:n])
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				_ = c.(interface{ SetLinger(int) error }).SetLinger(0)
			}
			return
		}
		if n == len(buf) && n < 256*kib {
			buf = make([]byte, 4*n)
		}
	}
}

// discard reads with one buffer size on every kind of connection, which
// io.Copy would not.
func discard(c net.Conn) {
	buf := make([]byte, 256*kib)
	for {
		if _, err := c.Read(buf); err != nil {
			return
		}
	}
}
