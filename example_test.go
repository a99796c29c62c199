package fabricnet_test

import (
	"context"
	"expvar"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/fabricnet/fabricnet"
)

// An HTTP server and its client each change one line.
func Example() {
	ln, err := fabricnet.Listen("tcp", "127.0.0.1:0") // was net.Listen
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()
	go http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "hello over the fabric")
	}))

	client := &http.Client{Transport: &http.Transport{DialContext: fabricnet.DialContext}}
	defer client.CloseIdleConnections()
	resp, err := client.Get("http://" + ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.Copy(os.Stdout, resp.Body); err != nil {
		log.Fatal(err)
	}
	// Output: hello over the fabric
}

// CloseWrite ends the request, and leaves the connection open for the reply.
func ExampleConn_CloseWrite() {
	ln, err := fabricnet.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()
	go func() {
		c, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		defer c.Close()
		n, err := io.Copy(io.Discard, c)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintf(c, "got %d bytes\n", n)
	}()

	c, err := fabricnet.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Fprint(c, "count these")
	if err := c.(*fabricnet.Conn).CloseWrite(); err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, c); err != nil {
		log.Fatal(err)
	}
	// Output: got 11 bytes
}

// With "kernel" last in its list, a dialer also reaches ordinary TCP servers.
func ExampleDialer() {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()

	d := fabricnet.Dialer{
		Config:  fabricnet.Config{Providers: []string{"verbs", "kernel"}},
		Timeout: 30 * time.Second,
	}
	c, err := d.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	info, _ := fabricnet.InfoOf(c)
	fmt.Println("connected on", info.Provider)
	for _, skip := range info.Skipped {
		fmt.Println("passed over", skip.Provider) // skip.Reason says why.
	}
	// Output:
	// connected on kernel
	// passed over verbs
}

// One listener serves RDMA clients and ordinary TCP clients on the same port.
func ExampleListenConfig() {
	lc := fabricnet.ListenConfig{Config: fabricnet.Config{Providers: []string{"verbs", "kernel"}}}
	ln, err := lc.Listen(context.Background(), "tcp", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	for _, skip := range ln.(*fabricnet.Listener).Info().Skipped {
		log.Printf("not serving %s: %s", skip.Provider, skip.Reason)
	}
	log.Fatal(http.Serve(ln, nil))
}

// An HTTP handler learns which provider its request came on.
func ExampleInfoOf() {
	type infoKey struct{}
	srv := &http.Server{
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			info, _ := fabricnet.InfoOf(c)
			return context.WithValue(ctx, infoKey{}, info)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.Context().Value(infoKey{}).(fabricnet.Info).Provider)
		}),
	}
	ln, err := fabricnet.Listen("tcp", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(srv.Serve(ln))
}

func ExampleReadMetrics() {
	expvar.Publish("fabricnet", expvar.Func(func() any { return fabricnet.ReadMetrics() }))
}

// A program that builds and parses its own messages can do both in the memory
// that the fabric sends and receives.
func ExampleConn_WriteFunc() {
	ln, err := fabricnet.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()
	go func() {
		c, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		defer c.Close()
		const samples = 50_000
		_, err = c.(*fabricnet.Conn).WriteFunc(samples, func(buf []byte) int {
			for i := range buf {
				buf[i] = byte(i % 10)
			}
			return len(buf)
		})
		if err != nil {
			log.Fatal(err)
		}
	}()

	c, err := fabricnet.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	sum := 0
	for err == nil {
		_, err = c.(*fabricnet.Conn).ReadFunc(func(data []byte) int {
			for _, sample := range data {
				sum += int(sample)
			}
			return len(data)
		})
	}
	fmt.Println(sum, err)
	// Output: 225000 EOF
}
