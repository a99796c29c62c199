package page

import (
	_ "embed"
	"fmt"
	"html/template"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
)

// maxRows is about as many as a browser lays out without a pause.
const maxRows = 1000

//go:embed page.html
var pageSource string

// A reason may hold a peer's own words, which html/template escapes.
var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"size": size, "sizeOfInt": func(n int) string { return size(int64(n)) }, "duration": duration, "causes": causes,
}).Parse(pageSource))

type page struct {
	report
	Query   string
	Matches int
}

func newPage(r report, query string) page {
	matches := len(r.Connections)
	r.Connections = r.Connections[:min(matches, maxRows)]
	return page{r, query, matches}
}

// Share returns a provider's part of all bytes.
func (p page) Share(m fabricnet.ProviderMetrics) string {
	total := max(p.Metrics.BytesRead+p.Metrics.BytesWritten, 1)
	return fmt.Sprintf("%.1f%%", 100*float64(m.BytesRead+m.BytesWritten)/float64(total))
}

func size(bytes int64) string {
	if bytes == math.MaxInt64 {
		return "unlimited"
	}
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	n, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for n >= 1024 {
		n, units = n/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", n, units[0])
}

// duration keeps two or three digits.
func duration(d time.Duration) string {
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	unit := time.Duration(1)
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

func causes(counts map[string]int64) string {
	var parts []string
	for _, cause := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", cause, counts[cause]))
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}
