package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

const (
	// serverEnv makes the test binary a server, on the transport that it names.
	serverEnv = "FABRICNET_TEST_SERVER"
	kernelTCP = "net"
	callers   = 32
)

func TestMain(m *testing.M) {
	if transport := os.Getenv(serverEnv); transport != "" {
		if err := serveUntilStdinCloses(transport); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func serveUntilStdinCloses(transport string) error {
	listen := (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen
	if transport == kernelTCP {
		listen = new(net.ListenConfig).Listen
	}
	ln, err := listen(context.Background(), "tcp", testenv.Addr())
	if err != nil {
		return err
	}
	srv := grpc.NewServer()
	healthpb.RegisterHealthServer(srv, health.NewServer())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		srv.Stop()
	}()
	fmt.Println(ln.Addr())
	return srv.Serve(ln)
}

func startServer(b *testing.B, transport string) (address string) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), serverEnv+"="+transport)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(b, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { require.NoError(b, errors.Join(stdin.Close(), cmd.Wait())) })
	_, err = fmt.Fscanln(stdout, &address)
	require.NoError(b, err)
	return address
}

// BenchmarkUnary makes calls to a second process, first on kernel TCP and then
// on the provider under test. The metric x-kernel is how many times as fast
// the provider was as kernel TCP's mean.
func BenchmarkUnary(b *testing.B) {
	testenv.Listen(b).Close() // Skips, or fails in CI, if the provider is missing.

	var kernelSeconds, kernelCalls float64
	b.Run("kernel", func(b *testing.B) {
		benchmarkUnary(b, connect(b, startServer(b, kernelTCP)))
		kernelSeconds += b.Elapsed().Seconds()
		kernelCalls += float64(b.N)
	})
	b.Run("fabricnet-"+testenv.Provider(), func(b *testing.B) {
		dialer := fabricnet.Dialer{Config: testenv.Config()}
		benchmarkUnary(b, connect(b, startServer(b, "fabricnet"), grpc.WithContextDialer(dialer.DialAddr)))
		if kernelCalls > 0 {
			b.ReportMetric(kernelSeconds/kernelCalls/(b.Elapsed().Seconds()/float64(b.N)), "x-kernel")
		}
	})
}

func benchmarkUnary(b *testing.B, conn *grpc.ClientConn) {
	client := healthpb.NewHealthClient(conn)
	run := func(calls int) {
		var wg sync.WaitGroup
		var made atomic.Int64
		errs := make([]error, callers)
		for i := range callers {
			wg.Go(func() {
				for errs[i] == nil && made.Add(1) <= int64(calls) {
					_, errs[i] = client.Check(b.Context(), &healthpb.HealthCheckRequest{})
				}
			})
		}
		wg.Wait()
		require.NoError(b, errors.Join(errs...))
	}
	run(1000) // Connect, and let buffers grow.
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
}
