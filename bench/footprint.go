package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
)

// A footprint is what a process holds, or one connection's share of that.
type footprint struct {
	Go          float64 `json:"go_bytes"`      // live heap and stacks
	Outside     float64 `json:"outside_bytes"` // resident, and not the Go runtime's
	Descriptors float64 `json:"descriptors"`
}

func (f footprint) bytes() float64 { return f.Go + f.Outside }

// since shares the growth from before among n connections. What has shrunk
// counts as nothing, so that it cannot hide the growth of another part.
func (f footprint) since(before footprint, n int) footprint {
	return footprint{
		Go:          max(f.Go-before.Go, 0) / float64(n),
		Outside:     max(f.Outside-before.Outside, 0) / float64(n),
		Descriptors: max(f.Descriptors-before.Descriptors, 0) / float64(n),
	}
}

// readFootprint works only on Linux.
func readFootprint() (footprint, error) {
	// Two collections are needed to empty a sync.Pool.
	runtime.GC()
	debug.FreeOSMemory()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	resident, err := residentBytes()
	if err != nil {
		return footprint{}, err
	}
	files, err := os.ReadDir("/proc/self/fd")
	return footprint{
		Go:          float64(mem.HeapAlloc + mem.StackInuse),
		Outside:     resident - float64(mem.Sys-mem.HeapReleased),
		Descriptors: float64(len(files)),
	}, err
}

// residentBytes has the kernel count pages, since its running totals lag.
func residentBytes() (float64, error) {
	const path = "/proc/self/smaps_rollup"
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\nRss:")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("no Rss in %s: %w", path, err)
	}
	return kib * 1024, nil
}
