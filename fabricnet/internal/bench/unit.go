package bench

import (
	"fmt"
	"strconv"
)

// A Unit is what a workload is judged by.
type Unit struct {
	Name   string
	Value  func(s Sample, size int) float64
	Format func(float64) string

	MoreIsBetter bool
	NoRatio      bool // is for values that are expected to be zero
	Paced        bool // says that a clock, and not the transport, decides the total time
}

// These are the units of the command's own workloads.
var (
	Latency = Unit{
		Name: "ns", Format: FormatTime,
		Value: func(s Sample, _ int) float64 { return float64(s.P50) },
	}
	Bandwidth = Unit{
		Name: "B/s", MoreIsBetter: true,
		Value:  func(s Sample, size int) float64 { return s.perSecond() * float64(size) },
		Format: func(v float64) string { return scale(v, " B/s", " kB/s", " MB/s", " GB/s") },
	}
	Rate = Unit{
		Name: "op/s", MoreIsBetter: true,
		Value:  func(s Sample, _ int) float64 { return s.perSecond() },
		Format: func(v float64) string { return scale(v, " op/s", "k op/s", "M op/s") },
	}
)

func (s Sample) perSecond() float64 { return float64(s.Ops) / max(s.Elapsed, 1).Seconds() }

// FormatTime gives nanoseconds in the unit that suits them.
func FormatTime(ns float64) string { return scale(ns, " ns", " µs", " ms", " s") }

// scale gives v in the largest of units, each a thousand of the one before.
func scale(v float64, units ...string) string {
	if v == 0 {
		return "-"
	}
	for v >= 999.5 && len(units) > 1 {
		v, units = v/1000, units[1:]
	}
	return ThreeDigits(v) + units[0]
}

// ThreeDigits rounds v to as many digits as a benchmark can stand behind.
func ThreeDigits(v float64) string {
	decimals := 2
	switch {
	case v >= 99.95:
		decimals = 0
	case v >= 9.995:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

// FormatCount keeps the digits of the small counts that coalescing leads to.
func FormatCount(v float64) string {
	if v < 0.1 {
		return strconv.FormatFloat(v, 'g', 2, 64)
	}
	return ThreeDigits(v)
}

// FormatSize gives a power of two in its largest unit.
func FormatSize(size int) string {
	switch {
	case size >= 1<<20:
		return fmt.Sprintf("%d MiB", size>>20)
	case size >= 1<<10:
		return fmt.Sprintf("%d KiB", size>>10)
	}
	return fmt.Sprintf("%d B", size)
}
