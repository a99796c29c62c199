//go:build linux

package faults

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

var idleConns = flag.Int("idle", 10_000, "connections that BenchmarkIdleConnections opens")

// rivals connects to two peers: on the provider under test, and with package net.
func rivals(b *testing.B, r role) (fabric, plain net.Conn) {
	b.Helper()
	plain, err := net.Dial("tcp", startPeer(b, script{Role: r, Plain: true}).addr)
	require.NoError(b, err)
	b.Cleanup(func() { _ = plain.Close() })
	return testenv.Dial(b, startPeer(b, script{Role: r}).addr), plain
}

// roundTrips returns the time that n exchanges of msg take.
func roundTrips(b *testing.B, c net.Conn, msg []byte, n int) time.Duration {
	start := time.Now()
	for range n {
		if _, err := c.Write(msg); err != nil {
			b.Fatal(err)
		}
		if _, err := io.ReadFull(c, msg); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(start)
}

// reportRival adds package net's time for the same work, and how many times as
// fast the provider under test was.
func reportRival(b *testing.B, fabric, plain time.Duration) {
	b.ReportMetric(float64(plain)/float64(b.N), "net-ns/op")
	b.ReportMetric(float64(plain)/float64(fabric), "x-net")
}

// The target on tcp is 1.4 x-net, with no allocation.
func BenchmarkRoundTrip(b *testing.B) {
	fabric, plain := rivals(b, echoing)
	msg := make([]byte, 64)
	roundTrips(b, fabric, msg, 1000)
	roundTrips(b, plain, msg, 1000)

	b.ReportAllocs()
	for b.Loop() {
		roundTrips(b, fabric, msg, 1)
	}
	reportRival(b, b.Elapsed(), roundTrips(b, plain, msg, b.N))
}

// pour returns the time until a sinking peer has read n writes of msg.
func pour(b *testing.B, c net.Conn, msg []byte, n int) time.Duration {
	start := time.Now()
	for range n {
		if _, err := c.Write(msg); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, c.(interface{ CloseWrite() error }).CloseWrite())
	_, err := c.Read(msg)
	require.ErrorIs(b, err, io.EOF)
	return time.Since(start)
}

// The targets on tcp are 40 x-net for small writes and 0.6 x-net for large ones.
func BenchmarkStream(b *testing.B) {
	for _, size := range []int{64, mib} {
		b.Run(fmt.Sprintf("%dB", size), func(b *testing.B) {
			fabric, plain := rivals(b, sinking)
			msg := bytes.Clone(noise()[:size])
			b.SetBytes(int64(size))
			b.ReportAllocs()
			// b.Loop would stop the clock before the peer has read everything.
			b.ResetTimer()
			took := pour(b, fabric, msg, b.N)
			b.StopTimer()
			reportRival(b, took, pour(b, plain, msg, b.N))
		})
	}
}

// Each figure is that of the worse end; the listener's includes a goroutine
// for each connection. The targets on tcp are 64 KiB for each connection, 3%
// of a core, 32 threads and 2 x-alone.
func BenchmarkIdleConnections(b *testing.B) {
	const keepAlivePeriod, rounds = 15 * time.Second, 20_000
	p := startPeer(b, script{})
	busy, msg := testenv.Dial(b, p.addr), make([]byte, 64)
	roundTrips(b, busy, msg, rounds/10)
	alone := roundTrips(b, busy, msg, rounds)

	debug.FreeOSMemory()
	ours, theirs := self.resident(b), p.resident(b)
	for range *idleConns {
		roundTrips(b, testenv.Dial(b, p.addr), msg, 1)
	}

	ourCPU, theirCPU := self.cpu(b), p.cpu(b)
	for b.Loop() {
		time.Sleep(2 * keepAlivePeriod)
	}
	cpu := max(self.cpu(b)-ourCPU, p.cpu(b)-theirCPU)
	resident := max(self.resident(b)-ours, p.resident(b)-theirs)
	beside := roundTrips(b, busy, msg, rounds)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(resident)/kib/float64(*idleConns), "KiB/conn")
	b.ReportMetric(100*float64(cpu)/float64(b.Elapsed()), "%core")
	b.ReportMetric(float64(max(self.threads(b), p.threads(b))), "threads")
	b.ReportMetric(float64(beside)/rounds, "ns/roundtrip")
	b.ReportMetric(float64(beside)/float64(alone), "x-alone")
}
