package main

import (
	"context"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

// healthReplySize is the encoded length of the answer to Check.
const healthReplySize = 2

func grpcWorkloads() []bench.Workload {
	return append([]bench.Workload{
		grpcCalls("grpc-1", "gRPC unary, 1 caller", 1),
		grpcCalls("grpc-32", "gRPC unary, 32 callers on one connection", 32),
		{
			Name: "grpc-stream", About: "gRPC streaming, 1 MiB messages",
			Size: 1 << 20, Unit: bench.Bandwidth, Server: serveGRPCSink, Client: grpcStream,
		},
	}, workload.CountSweep("sweep/grpc/N", "gRPC unary, %d at once on one connection", []int{1, 2, 4, 8, 16, 64, 128}, grpcCalls)...)
}

// serveGRPC serves gRPC's own health check, so there is no code to generate. Each call first waits for the given time.
func serveGRPC(wait time.Duration) func(*bench.Listener) {
	return func(ln *bench.Listener) {
		srv := grpc.NewServer()
		defer srv.Stop()
		healthpb.RegisterHealthServer(srv, slowHealth{health.NewServer(), wait})
		_ = srv.Serve(ln)
	}
}

type slowHealth struct {
	*health.Server
	wait time.Duration
}

func (h slowHealth) Check(ctx context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	time.Sleep(h.wait)
	return h.Server.Check(ctx, req)
}

func dialGRPC(s *bench.Session) (*grpc.ClientConn, error) {
	c, err := s.Dial()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///bench.invalid", // The session knows where to dial.
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return c, nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	s.Hold(grpcCloser{conn, c})
	return conn, nil
}

// grpcCalls returns a workload in which callers share one connection.
func grpcCalls(name, about string, callers int) bench.Workload {
	return bench.Workload{
		Name: name, About: about, Size: healthReplySize, Unit: bench.Rate, Server: serveGRPC(0),
		Client: func(s *bench.Session) (bench.Sample, error) {
			check, err := healthCheck(s)
			if err != nil {
				return bench.Sample{}, err
			}
			return s.Time(bench.Repeat(slices.Repeat([]bench.Op{check}, callers)...))
		},
	}
}

// healthCheck returns an operation that any goroutine may call.
func healthCheck(s *bench.Session) (bench.Op, error) {
	conn, err := dialGRPC(s)
	client := healthpb.NewHealthClient(conn)
	return func() error {
		// The session's deadline would add a header and a timer to every call.
		_, err := client.Check(context.Background(), &healthpb.HealthCheckRequest{})
		return err
	}, err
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
