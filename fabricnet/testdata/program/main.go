// This program knows nothing of fabricnet. It prints what has carried a connection to itself.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"syscall"
)

func pair() (client, server *net.TCPConn, err error) {
	ln, err := net.Listen("tcp", cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1")+":0")
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	c, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		return nil, nil, err
	}
	server, err = ln.(*net.TCPListener).AcceptTCP()
	return c.(*net.TCPConn), server, err
}

// carrier asks the kernel whether it knows the connection.
func carrier(c *net.TCPConn) string {
	raw, err := c.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, err = syscall.Getpeername(int(fd)) })
	}
	switch {
	case err == nil:
		return "TCP"
	case errors.Is(err, syscall.ENOTCONN):
		return "fabric"
	}
	return err.Error()
}

func main() {
	client, _, err := pair()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(carrier(client))
}
