// Http is an ordinary net/http server and client, of which only the two
// marked lines mention the fabric's Listen and Dial.
//
// With no arguments it runs both, on $RDMA_ADDR if that is set and otherwise
// on loopback. Between two hosts:
//
//	server$ go run ./examples/http -listen 192.0.2.1:8080
//	client$ go run ./examples/http -dial 192.0.2.1:8080
//
// With -plain the client is package net's, which a server on the default providers serves too.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/fabricnet/fabricnet"
)

const downloadSize = 32 << 20

func main() {
	listen := flag.String("listen", "", "only serve, on this `address`")
	dial := flag.String("dial", "", "only make requests, to this `address`")
	plain := flag.Bool("plain", false, "make the requests as a client that knows nothing of fabricnet")
	flag.Parse()
	log.SetFlags(0)

	transport := &http.Transport{DialContext: fabricnet.DialContext} // was a net.Dialer's
	if *plain {
		transport = new(http.Transport)
	}

	if *dial != "" {
		if err := fetch(transport, *dial); err != nil {
			log.Fatal(err)
		}
		return
	}

	local := net.JoinHostPort(cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1"), "0")
	ln, err := fabricnet.Listen("tcp", cmp.Or(*listen, local)) // was net.Listen
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", ln.Addr())
	if *listen != "" {
		log.Fatal(serve(ln))
	}
	go func() { log.Fatal(serve(ln)) }()
	if err := fetch(transport, ln.Addr().String()); err != nil {
		log.Fatal(err)
	}
}

type providerKey struct{}

func serve(ln net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "hello %s, over the %s provider\n", r.RemoteAddr, r.Context().Value(providerKey{}))
	})
	mux.HandleFunc("GET /download", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Sha256")
		sum := sha256.New()
		if _, err := io.CopyN(io.MultiWriter(w, sum), rand.Reader, downloadSize); err != nil {
			log.Print(err)
			return
		}
		w.Header().Set("Sha256", fmt.Sprintf("%x", sum.Sum(nil)))
	})
	srv := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: time.Minute,
		// Optional: this tells handlers which provider a request came on.
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			info, _ := fabricnet.InfoOf(c)
			return context.WithValue(ctx, providerKey{}, info.Provider)
		},
	}
	return srv.Serve(ln)
}

func fetch(transport *http.Transport, address string) error {
	client := &http.Client{Transport: transport}
	defer client.CloseIdleConnections()

	if _, err := get(client, "http://"+address+"/hello", os.Stdout); err != nil {
		return err
	}

	sum := sha256.New()
	trailer, err := get(client, "http://"+address+"/download", sum)
	if err != nil {
		return err
	}
	if fmt.Sprintf("%x", sum.Sum(nil)) != trailer.Get("Sha256") {
		return errors.New("the download's checksum differs from the server's")
	}
	fmt.Printf("downloaded %d MiB, and its SHA-256 matches\n", downloadSize>>20)
	return nil
}

// get copies a response's body to w, and returns its trailer.
func get(client *http.Client, url string, w io.Writer) (http.Header, error) {
	resp, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	_, err = io.Copy(w, resp.Body)
	return resp.Trailer, err
}
