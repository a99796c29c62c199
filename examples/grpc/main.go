// Grpc makes unary and streaming calls with TLS over the fabric. It runs a
// server and its client, on $RDMA_ADDR if that is set and otherwise on loopback.
// The service is gRPC's own health check, so there is no code to generate.
package main

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fabricnet/fabricnet"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	serverTLS, clientTLS, err := selfSigned()
	if err != nil {
		return err
	}

	host := cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1")
	ln, err := fabricnet.Listen("tcp", net.JoinHostPort(host, "0")) // was net.Listen
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "serving on", ln.(*fabricnet.Listener).Info().Providers)
	status := health.NewServer()
	srv := grpc.NewServer(grpc.Creds(serverTLS))
	healthpb.RegisterHealthServer(srv, status)
	defer srv.Stop()
	go func() {
		if err := srv.Serve(ln); err != nil {
			log.Print(err)
		}
	}()

	conn, err := grpc.NewClient(ln.Addr().String(),
		grpc.WithContextDialer(fabricnet.DialAddr), // the one new line
		grpc.WithTransportCredentials(clientTLS))
	if err != nil {
		return err
	}
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	reply, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "unary:", reply.GetStatus())

	stream, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	for range 2 {
		if reply, err = stream.Recv(); err != nil {
			return err
		}
		fmt.Fprintln(out, "stream:", reply.GetStatus())
		status.Shutdown() // This gives the stream a change to report.
	}
	return nil
}

// selfSigned makes a certificate for this run, and a client that trusts it.
func selfSigned() (server, client credentials.TransportCredentials, err error) {
	const name = "example.test"
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	cert := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, public, private)
	if err != nil {
		return nil, nil, err
	}
	if cert, err = x509.ParseCertificate(der); err != nil {
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	server = credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})
	return server, credentials.NewClientTLSFromCert(roots, name), nil
}
