//go:build unix

// Restart is an HTTP server that replaces itself without a failed request. On
// SIGHUP it starts its own binary again, and hands that its TCP socket.
//
//	$ go build ./examples/restart
//	$ FABRICNET_PROVIDERS=verbs,kernel ./restart -listen 192.0.2.1:8080 &
//	$ kill -HUP $!
//
// The TCP socket never closes, so clients use it for the moment in which neither
// process has the fabric's port. As with any HTTP server, a POST can still fail if it
// crosses the closing of a connection that has long been idle. SIGTERM stops the server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
)

// A successor gets the socket, and a pipe on which to say that it is serving.
const (
	successorEnv       = "RESTART_SUCCESSOR"
	socketFD, notifyFD = 3, 4
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "serve on this `address`")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM)
	socket, err := listenTCP(address)
	if err != nil {
		return err
	}
	ln, err := new(fabricnet.ListenConfig).Adopt(context.Background(), socket)
	if err != nil {
		return err
	}
	stop := serve(ln)
	fmt.Println("process", os.Getpid(), "listens on", ln.Addr())
	if os.Getenv(successorEnv) != "" {
		notify := os.NewFile(notifyFD, "notify")
		fmt.Fprint(notify, "serving")
		notify.Close()
	}

	for <-signals == syscall.SIGHUP {
		err := startSuccessor(socket.(*net.TCPListener))
		if err == nil {
			break
		}
		log.Print("still serving: ", err)
	}
	return stop()
}

func listenTCP(address string) (net.Listener, error) {
	if os.Getenv(successorEnv) == "" {
		return net.Listen("tcp", address)
	}
	file := os.NewFile(socketFD, "socket")
	defer file.Close()
	return net.FileListener(file)
}

// startSuccessor returns once that is serving.
func startSuccessor(socket *net.TCPListener) error {
	file, err := duplicate(socket)
	if err != nil {
		return err
	}
	defer file.Close()
	ready, notify, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()

	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env = append(os.Environ(), successorEnv+"=1")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{file, notify}
	err = cmd.Start()
	notify.Close()
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		return fmt.Errorf("the successor has ended: %w", cmd.Wait())
	}
	return nil
}

// duplicate is socket.File, but for a trap: starting a process with that file makes
// the socket blocking, for this process too.
func duplicate(socket *net.TCPListener) (*os.File, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var dup int
	var dupErr error
	err = raw.Control(func(fd uintptr) { dup, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(dup), "socket"), nil
}

// serve returns the function that stops the server in good order.
func serve(ln net.Listener) (stop func() error) {
	var open sync.WaitGroup
	var draining atomic.Bool
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if draining.Load() {
				w.Header().Set("Connection", "close")
			}
			fmt.Fprint(w, os.Getpid())
		}),
		ReadHeaderTimeout: time.Minute,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed, http.StateHijacked:
				open.Done()
			}
		},
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(ln) }()

	// Shutdown alone would drop the request of a client that has only just connected,
	// or that is just reusing its connection. So each gets a moment for one last request.
	return func() error {
		if err := ln.Close(); err != nil {
			return err
		}
		<-served // It has now taken every client that had connected.
		draining.Store(true)
		grace, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		go func() {
			open.Wait()
			cancel()
		}()
		<-grace.Done()
		return server.Shutdown(context.Background())
	}
}
