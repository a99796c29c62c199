// Yamux carries many streams over one fabric connection. It runs an echo
// server and its client, on $RDMA_ADDR if that is set and otherwise on loopback.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/fabricnet/fabricnet"
)

const streams = 32

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	host := cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1")
	ln, err := fabricnet.Listen("tcp", net.JoinHostPort(host, "0")) // was net.Listen
	if err != nil {
		return err
	}
	defer ln.Close()
	go func() {
		if err := serve(ln); err != nil {
			log.Print(err)
		}
	}()

	conn, err := fabricnet.Dial("tcp", ln.Addr().String()) // was net.Dial
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := yamux.Client(conn, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	var wg sync.WaitGroup
	errs := make([]error, streams)
	for i := range streams {
		wg.Go(func() { errs[i] = echo(session, fmt.Sprint("hello from stream ", i)) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	info, _ := fabricnet.InfoOf(conn)
	fmt.Fprintf(out, "%d streams echoed over the %s provider\n", streams, info.Provider)
	return nil
}

// serve echoes the streams of one client, until it leaves.
func serve(ln net.Listener) error {
	conn, err := ln.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := yamux.Server(conn, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	for {
		stream, err := session.Accept()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer stream.Close()
			if _, err := io.Copy(stream, stream); err != nil {
				log.Print(err)
			}
		}()
	}
}

func echo(session *yamux.Session, message string) error {
	stream, err := session.Open()
	if err != nil {
		return err
	}
	_, err = io.WriteString(stream, message)
	// Closing a yamux stream leaves it open for reading.
	if err := errors.Join(err, stream.Close()); err != nil {
		return err
	}
	reply, err := io.ReadAll(stream)
	if err == nil && string(reply) != message {
		err = fmt.Errorf("sent %q, but got %q back", message, reply)
	}
	return err
}
