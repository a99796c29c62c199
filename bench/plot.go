package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

const (
	panelWidth, panelHeight = 300, 300
	plotLeft, plotRight     = 60, 285
	plotTop, plotBottom     = 70, 250
)

// A line is one transport's figures at each load.
type line struct {
	label, color string
	points       []*bench.Figures
}

// plotLoad draws CPU time, the median and p99 of net/http against load.
func plotLoad(r *bench.Report) (string, error) {
	lines := []line{{label: r.Provider, color: "#0072b2"}, {label: "TCP", color: "#d55e00"}, {label: "Unix socket", color: "#777"}}
	for _, percent := range loads {
		i := slices.IndexFunc(r.Results, func(result bench.Result) bool { return result.Name == openName("http", false, percent) })
		if i < 0 {
			return "", errors.New("--load-svg has nothing to plot: let --run match open-http")
		}
		for j, f := range []*bench.Figures{r.Results[i].Fabricnet, r.Results[i].Net, r.Results[i].Unix} {
			lines[j].points = append(lines[j].points, f)
		}
	}
	lines = slices.DeleteFunc(lines, func(l line) bool { return l.points[0] == nil })

	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", 3*panelWidth, panelHeight)
	fmt.Fprintln(&b, `<rect width="100%" height="100%" fill="white"/><text x="15" y="24" font-size="15">net/http with requests at random times</text>`)
	for i, l := range lines {
		fmt.Fprintf(&b, `<text x="%d" y="24" fill="%s">%s</text>`+"\n", 2*panelWidth+70*i, l.color, html.EscapeString(l.label))
	}
	drawPanel(&b, 0, "CPU time of a request, both ends", lines, func(f *bench.Figures) float64 { return f.CPU })
	drawPanel(&b, 1, "Median latency", lines, func(f *bench.Figures) float64 { return f.P50 })
	drawPanel(&b, 2, "p99 latency", lines, func(f *bench.Figures) float64 { return f.P99 })
	return b.String() + "</svg>\n", nil
}

func drawPanel(b *strings.Builder, place int, title string, lines []line, value func(*bench.Figures) float64) {
	printf := func(format string, args ...any) { fmt.Fprintf(b, format+"\n", args...) }
	most := 1.0
	for _, l := range lines {
		for _, f := range l.points {
			most = max(most, value(f))
		}
	}
	step := math.Pow(10, math.Floor(math.Log10(most/2)))
	step *= math.Ceil(most / step / 5)
	most = math.Ceil(most/step) * step
	x := func(i int) int { return plotLeft + (plotRight-plotLeft)*loads[i]/slices.Max(loads) }
	y := func(v float64) float64 { return plotBottom - (plotBottom-plotTop)*v/most }

	printf(`<g transform="translate(%d)"><text x="%d" y="55">%s</text>`, place*panelWidth, plotLeft, title)
	for v := step; v <= most; v += step {
		printf(`<path d="M%d %.1fH%d" stroke="#ddd"/>`, plotLeft, y(v), plotRight)
		printf(`<text x="%d" y="%.1f" text-anchor="end">%s</text>`, plotLeft-5, y(v)+4, bench.FormatTime(v))
	}
	printf(`<path d="M%d %dH%d" stroke="black"/>`, plotLeft, plotBottom, plotRight)
	for i, percent := range loads {
		printf(`<text x="%d" y="%d" text-anchor="middle">%d</text>`, x(i), plotBottom+16, percent)
	}
	printf(`<text x="%d" y="%d" text-anchor="middle">load, in %% of TCP's capacity</text>`, (plotLeft+plotRight)/2, plotBottom+36)
	for _, l := range lines {
		var points []string
		for i, f := range l.points {
			points = append(points, fmt.Sprintf("%d,%.1f", x(i), y(value(f))))
		}
		printf(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.Join(points, " "), l.color)
	}
	printf(`</g>`)
}
