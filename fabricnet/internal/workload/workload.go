// Package workload holds what 'fabricnet bench' measures: round trips, streams,
// HTTP and connects. The full benchmark in bench/ builds on the exported parts.
package workload

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// All returns the command's workloads, with the sweeps last.
func All() []bench.Workload {
	return slices.Concat([]bench.Workload{
		RoundTrips("roundtrip", "64 B round trip", 64),
		Stream("stream-small", "stream of 64 B writes", 64),
		Stream("stream-medium", "stream of 32 KiB writes", 32<<10),
		Stream("stream-large", "stream of 1 MiB writes", 1<<20),
		{
			Name: "stream-file", About: "io.Copy of a 4 MiB file to io.Discard",
			Size: 4 << 20, Unit: bench.Bandwidth, Server: bench.Each(drain), Client: fileStream,
		},
		{
			Name: "stream-func", About: "WriteFunc to ReadFunc, both touching every byte",
			Size: 1 << 20, Unit: bench.Bandwidth, Server: bench.Each(scan), Client: builtStream,
		},
		HTTP("http", "net/http, 32 clients, 1 KiB replies", 32, 1<<10),
		HTTP("http-1", "net/http, 1 client, 1 KiB replies", 1, 1<<10),
		HTTP("http-300", "net/http, 300 clients, 1 KiB replies", 300, 1<<10),
		HTTP("http-large", "net/http, 4 clients, 3 MiB replies", 4, 3<<20),
		connects("connect", "dial, 1 B round trip, close", 1, 2000),
		connects("connect-4", "dial, 1 B round trip, close, from 4 goroutines", 4, math.MaxInt),
	}, sweeps())
}

// sweeps look for cliffs between the shapes of the other workloads.
func sweeps() []bench.Workload {
	return slices.Concat(
		sizeSweep(bench.RoundTripSweep, "%s round trip", 1, bench.MaxSize, RoundTrips),
		sizeSweep(bench.StreamSweep, "stream of %s writes", 1, bench.MaxSize, Stream),
		CountSweep("sweep/conns/N", "64 B round trips, %d at once", []int{1, 3, 10, 30, 100, 300, 1000},
			func(name, about string, conns int) bench.Workload {
				w := RoundTrips(name, about, 64)
				w.Unit, w.Client = bench.Rate, roundTripsOn(conns)
				return w
			}),
		CountSweep("sweep/http/N", "net/http, %d at once, 1 KiB replies", []int{1, 2, 4, 8, 16, 64, 128},
			func(name, about string, clients int) bench.Workload { return HTTP(name, about, clients, 1<<10) }),
		sizeSweep("sweep/http-reply/SIZE", "net/http, 1 client, %s replies", 64, 1<<20,
			func(name, about string, size int) bench.Workload { return HTTP(name, about, 1, size) }),
	)
}

// A Builder returns the workload for one point of a sweep.
type Builder func(name, about string, n int) bench.Workload

// CountSweep builds a workload for each count, which replaces the N at the end of sweep.
func CountSweep(sweep, aboutFormat string, counts []int, build Builder) (list []bench.Workload) {
	for _, n := range counts {
		w := build(fmt.Sprint(strings.TrimSuffix(sweep, "N"), n), fmt.Sprintf(aboutFormat, n), n)
		w.Sweep = sweep
		list = append(list, w)
	}
	return list
}

// sizeSweep goes from the least size to the most, by factors of 4.
func sizeSweep(sweep, aboutFormat string, least, most int, build Builder) (list []bench.Workload) {
	for size := least; size <= most; size *= 4 {
		text := bench.FormatSize(size)
		w := build(strings.TrimSuffix(sweep, "SIZE")+strings.ReplaceAll(text, " ", ""), fmt.Sprintf(aboutFormat, text), size)
		w.Sweep = sweep
		list = append(list, w)
	}
	return list
}
