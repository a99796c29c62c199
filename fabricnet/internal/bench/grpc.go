package bench

import (
	"context"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// healthReplySize is the encoded length of the answer to Check.
const healthReplySize = 2

// serveGRPC serves gRPC's own health check, so there is no code to generate.
func serveGRPC(ln *trialServer, _ spec) {
	srv := grpc.NewServer()
	defer srv.Stop()
	healthpb.RegisterHealthServer(srv, health.NewServer())
	_ = srv.Serve(ln)
}

func (s *session) dialGRPC() (*grpc.ClientConn, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///bench.invalid", // The session knows where to dial.
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return c, nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	s.conns.add(grpcCloser{conn, c})
	return conn, nil
}

func grpcCallers(callers int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		conn, err := s.dialGRPC()
		if err != nil {
			return nil, err
		}
		client := healthpb.NewHealthClient(conn)
		check := func() error {
			// The session's deadline would add a header and a timer to every call.
			_, err := client.Check(context.Background(), &healthpb.HealthCheckRequest{})
			return err
		}
		return repeat(callers, math.MaxInt, func() (func() error, error) { return check, nil })
	}
}

// A grpcCloser lets the server close first. Pings are still on their way after
// the last call, and closing over them would be logged as a reset.
type grpcCloser struct {
	client *grpc.ClientConn
	conn   net.Conn
}

func (g grpcCloser) Close() error {
	if err := g.conn.(interface{ CloseWrite() error }).CloseWrite(); err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		g.client.WaitForStateChange(ctx, connectivity.Ready)
	}
	return g.client.Close()
}
