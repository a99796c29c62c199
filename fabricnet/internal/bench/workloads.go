package bench

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
)

// A workload is one row of the report.
type workload struct {
	spec
	name  string
	about string
	unit  unit
	open  func(*session) (load, error) // nil if the unit is memory, which idleTrial measures

	series string // the line of the plot that it is a point on
	floor  bool   // fi_pingpong does the same work
}

const (
	roundTripSeries = "round trip"
	streamSeries    = "stream"
)

func standard() []workload {
	small := spec{Service: echoService, Size: 64}
	oneCore, oneProc, deadlines := small, small, small
	oneCore.OneCore, oneProc.OneProc, deadlines.Deadlines = true, true, true
	ticker, procs, busyHost := small, small, small
	ticker.Ticker, procs.ManyProcs, busyHost.BusyHost = true, true, true
	web := spec{Service: httpService, Size: 1 << 10}
	webProcs := web
	webProcs.ManyProcs = true
	rpc := spec{Service: grpcService, Size: healthReplySize}
	upload := spec{Service: sinkService, Size: 1 << 20, BusyServer: true}
	once := spec{Service: onceService, Size: 1}

	list := []workload{
		{name: "roundtrip", about: "64 B round trip", spec: small, unit: latency, open: roundTrips(1), floor: true},
		{name: "stream-small", about: "stream of 64 B writes", spec: spec{Service: sinkService, Size: 64}, unit: bandwidth, open: stream},
		{name: "stream-large", about: "stream of 1 MiB writes", spec: spec{Service: sinkService, Size: 1 << 20}, unit: bandwidth, open: stream},
		{name: "http", about: "net/http, 32 clients, 1 KiB replies", spec: web, unit: rate, open: httpClients(32)},
		{name: "yamux", about: "yamux, 32 streams, 1 KiB each way", spec: spec{Service: yamuxService, Size: 1 << 10}, unit: rate, open: yamuxStreams(32)},
		{name: "one-core", about: "64 B round trip, both on one core", spec: oneCore, unit: latency, open: roundTrips(1)},
		{name: "one-proc", about: "64 B round trip, GOMAXPROCS=1", spec: oneProc, unit: latency, open: roundTrips(1)},
		{name: "paced", about: "100 requests a second", spec: small, unit: coreShare, open: paced(100)},
		{name: "allocs", about: "Read and Write with deadlines", spec: deadlines, unit: allocations, open: roundTrips(1)},
		{name: "connect", about: "dial, 1 B round trip, close", spec: once, unit: rate, open: connects(1, 2000)},
		{name: "http-1", about: "net/http, 1 client, 1 KiB replies", spec: web, unit: rate, open: httpClients(1)},
		{name: "http-300", about: "net/http, 300 clients, 1 KiB replies", spec: web, unit: rate, open: httpClients(300)},
		{name: "grpc-1", about: "gRPC unary, 1 caller", spec: rpc, unit: rate, open: grpcCallers(1)},
		{name: "grpc-32", about: "gRPC unary, 32 callers on one connection", spec: rpc, unit: rate, open: grpcCallers(32)},
		{name: "ticker", about: "64 B round trip, a goroutine wakes every 200 µs", spec: ticker, unit: latency, open: roundTrips(1)},
		{name: "beside-idle", about: "64 B round trip beside 16 idle connections", spec: small, unit: latency, open: besideIdle(16)},
		{name: "many-procs", about: "64 B round trip, GOMAXPROCS=192", spec: procs, unit: latency, open: roundTrips(1)},
		{name: "many-procs-http", about: "net/http, 1 client, GOMAXPROCS=192", spec: webProcs, unit: rate, open: httpClients(1)},
		{name: "busy-host", about: "64 B round trip, another process on every core", spec: busyHost, unit: latency, open: roundTrips(1)},
		{name: "busy-upload", about: "1 MiB writes to a server that computes on both its Ps", spec: upload, unit: bandwidth, open: stream},
		{name: "beside-bulk", about: "64 B round trip beside 16 streams of 1 MiB writes", spec: spec{Service: mixedService, Size: 64}, unit: latency, open: besideBulk(16)},
		{name: "connect-4", about: "dial, 1 B round trip, close, from 4 goroutines", spec: once, unit: rate, open: connects(4, math.MaxInt)},
		{name: "idle", about: "memory and descriptors of an idle connection", spec: spec{Service: holdService, Size: 64}, unit: memory},
		{name: "connect-paced", about: "dial, 1 B round trip, close, every 150 ms", spec: once, unit: cpuTime, open: pacedConnects(0)},
		{name: "connect-paced-files", about: "connect-paced with 15,000 other files open", spec: once, unit: cpuTime, open: pacedConnects(15_000)},
		{name: "stream-medium", about: "stream of 32 KiB writes", spec: spec{Service: sinkService, Size: 32 << 10}, unit: bandwidth, open: stream},
		{name: "stream-file", about: "io.Copy of a 4 MiB file to io.Discard", spec: spec{Service: drainService, Size: 4 << 20}, unit: bandwidth, open: fileStream},
		{name: "stream-func", about: "WriteFunc to ReadFunc, both touching every byte", spec: spec{Service: scanService, Size: 1 << 20}, unit: bandwidth, open: builtStream},
		{name: "http-large", about: "net/http, 4 clients, 3 MiB replies", spec: spec{Service: httpService, Size: 3 << 20}, unit: rate, open: httpClients(4)},
		{name: "grpc-stream", about: "gRPC streaming, 1 MiB messages", spec: spec{Service: grpcSinkService, Size: 1 << 20}, unit: bandwidth, open: grpcStream},
	}
	return slices.DeleteFunc(list, func(w workload) bool { return (w.OneCore || w.unit == memory) && runtime.GOOS != "linux" })
}

func sweep() []workload {
	var trips, streams, crowds []workload
	for size := 1; size <= maxSize; size *= 4 {
		n, suffix := binarySize(size)
		trips = append(trips, workload{
			name: fmt.Sprintf("sweep/roundtrip/%d%s", n, suffix), about: fmt.Sprintf("%d %s round trip", n, suffix),
			spec: spec{Service: echoService, Size: size}, unit: latency, open: roundTrips(1), series: roundTripSeries,
		})
		streams = append(streams, workload{
			name: fmt.Sprintf("sweep/stream/%d%s", n, suffix), about: fmt.Sprintf("stream of %d %s writes", n, suffix),
			spec: spec{Service: sinkService, Size: size}, unit: bandwidth, open: stream, series: streamSeries,
		})
	}
	for _, n := range []int{1, 3, 10, 30, 100, 300, 1000} {
		crowds = append(crowds, workload{
			name: fmt.Sprintf("sweep/conns/%d", n), about: fmt.Sprintf("64 B round trips, %d at once", n),
			spec: spec{Service: echoService, Size: 64}, unit: rate, open: roundTrips(n),
		})
	}
	return slices.Concat(trips, streams, crowds, serviceSweep())
}

// serviceSweep looks for cliffs between the standard workloads' shapes.
func serviceSweep() []workload {
	var clients, callers, replies []workload
	for _, n := range []int{1, 2, 4, 8, 16, 64, 128} {
		clients = append(clients, workload{
			name: fmt.Sprintf("sweep/http/%d", n), about: fmt.Sprintf("net/http, %d at once, 1 KiB replies", n),
			spec: spec{Service: httpService, Size: 1 << 10}, unit: rate, open: httpClients(n),
		})
		callers = append(callers, workload{
			name: fmt.Sprintf("sweep/grpc/%d", n), about: fmt.Sprintf("gRPC unary, %d at once on one connection", n),
			spec: spec{Service: grpcService, Size: healthReplySize}, unit: rate, open: grpcCallers(n),
		})
	}
	for size := 64; size <= 1<<20; size *= 4 {
		n, suffix := binarySize(size)
		replies = append(replies, workload{
			name: fmt.Sprintf("sweep/http-reply/%d%s", n, suffix), about: fmt.Sprintf("net/http, 1 client, %d %s replies", n, suffix),
			spec: spec{Service: httpService, Size: size}, unit: rate, open: httpClients(1),
		})
	}
	return slices.Concat(clients, callers, replies)
}

// Describe lists the workloads, one a line.
func Describe() string {
	var b strings.Builder
	for _, w := range standard() {
		fmt.Fprintf(&b, "  %-22s%s\n", w.name, w.about)
	}
	b.WriteString("  sweep/roundtrip/SIZE, sweep/stream/SIZE, sweep/conns/N, sweep/http/N,\n")
	b.WriteString("  sweep/grpc/N and sweep/http-reply/SIZE, with --sweep")
	return b.String()
}

// binarySize gives a power of two in its largest unit.
func binarySize(size int) (int, string) {
	switch {
	case size >= 1<<20:
		return size >> 20, "MiB"
	case size >= 1<<10:
		return size >> 10, "KiB"
	}
	return size, "B"
}
