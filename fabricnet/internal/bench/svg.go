package bench

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// These are the sweeps that SVG plots, and the largest message on its axis.
const (
	RoundTripSweep = "sweep/roundtrip/SIZE"
	StreamSweep    = "sweep/stream/SIZE"
	MaxSize        = 16 << 20
)

func (w Workload) plotted() bool { return w.Sweep == RoundTripSweep || w.Sweep == StreamSweep }

// SVG plots the sweep's ratios by total time against message size, on logarithmic axes.
func (r *Report) SVG() string {
	const (
		width, height            = 720, 400
		left, right, top, bottom = 60, 690, 50, 350
	)
	// The ratio axis spans whole powers of two, around 1 at the least.
	low, high := -1.0, 1.0
	for _, result := range r.Results {
		if result.workload.plotted() && result.TotalRatio.Median > 0 {
			power := math.Log2(result.TotalRatio.Median)
			low, high = min(low, math.Floor(power)), max(high, math.Ceil(power))
		}
	}
	x := func(size int) float64 { return left + (right-left)*math.Log2(float64(size))/math.Log2(MaxSize) }
	y := func(power float64) float64 { return bottom - (bottom-top)*(power-low)/(high-low) }

	var b strings.Builder
	printf := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`, width, height)
	printf(`<rect width="%d" height="%d" fill="white"/>`, width, height)
	printf(`<text x="%d" y="28" font-size="15">Speed by total time on %s, relative to package net's TCP</text>`,
		left, html.EscapeString(r.Provider))
	for power := low; power <= high; power++ {
		stroke := "#ddd"
		if power == 0 {
			stroke = "black"
		}
		printf(`<path d="M%d %.1fH%d" stroke="%s"/>`, left, y(power), right, stroke)
		printf(`<text x="%d" y="%.1f" text-anchor="end">%.3gx</text>`, left-8, y(power)+4, math.Exp2(power))
	}
	for size := 1; size <= MaxSize; size *= 16 {
		printf(`<text x="%.1f" y="%d" text-anchor="middle">%s</text>`, x(size), bottom+20, FormatSize(size))
	}
	printf(`<text x="%d" y="%d" text-anchor="middle">message size</text>`, (left+right)/2, bottom+40)

	for i, line := range []struct{ sweep, label, color string }{{RoundTripSweep, "round trip", "#0072b2"}, {StreamSweep, "stream", "#d55e00"}} {
		var points []string
		for _, result := range r.Results {
			if result.workload.Sweep == line.sweep && result.TotalRatio.Median > 0 {
				px, py := x(result.Size), y(math.Log2(result.TotalRatio.Median))
				points = append(points, fmt.Sprintf("%.1f,%.1f", px, py))
				printf(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, px, py, line.color)
			}
		}
		printf(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.Join(points, " "), line.color)
		printf(`<text x="%d" y="%d" text-anchor="end" fill="%s">%s</text>`, right, 22+16*i, line.color, line.label)
	}
	printf(`</svg>`)
	return b.String()
}
