package bench

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuantilesAreCloseAtEveryScale(t *testing.T) {
	for step := time.Nanosecond; step < 50*time.Millisecond; step *= 7 {
		var part, all Histogram
		for i := range 1000 {
			part.Add(time.Duration(i+1) * step)
		}
		all.take(&part)
		assert.Zero(t, part.count)
		assert.InEpsilon(t, float64(500*step), float64(all.quantile(0.5)), 0.005)
		assert.InEpsilon(t, float64(990*step), float64(all.quantile(0.99)), 0.005)
	}
}

func TestHistogramClampsWhatIsOutOfRange(t *testing.T) {
	var h Histogram
	h.Add(-time.Second)
	h.Add(time.Hour)
	assert.Zero(t, h.quantile(0.5))
	assert.Greater(t, h.quantile(1), time.Minute)
}

func TestARatioAboveOneFavoursFabricnet(t *testing.T) {
	fast := Sample{Ops: 2000, Elapsed: time.Second, P50: 10, Usage: Usage{CPU: 1e8, Messages: 4000}}
	slow := Sample{Ops: 1000, Elapsed: time.Second, P50: 20, Usage: Usage{CPU: 2e8}}
	outlier := Sample{Ops: 1, Elapsed: time.Second, P50: time.Second, Usage: Usage{CPU: 1e9}}
	for _, u := range []Unit{Latency, Bandwidth, Rate} {
		r := Workload{Size: 64, Unit: u}.Compare(map[Transport][]Sample{
			ViaFabric: {outlier, fast, fast},
			ViaTCP:    {slow, slow, outlier},
		})
		assert.InDelta(t, 2, r.Ratio, 1e-9, u.Name)
		assert.InDelta(t, 2, r.Fabricnet.Counts.Messages, 1e-9, u.Name)
		assert.Nil(t, r.Unix)
	}
}

// taking returns a trial for each mean. Their medians are all alike.
func taking(means ...time.Duration) []Sample {
	var samples []Sample
	for _, mean := range means {
		samples = append(samples, Sample{Ops: 1000, Elapsed: 1000 * mean, P50: 10})
	}
	return samples
}

func TestTotalRatioIsTheMedianOverPairs(t *testing.T) {
	samples := map[Transport][]Sample{
		ViaFabric: taking(100, 200, 400),
		ViaTCP:    taking(800, 100, 1200),
		ViaUnix:   taking(100, 200, 400),
	}
	r := Workload{Unit: Latency}.Compare(samples)
	assert.Equal(t, TotalRatio{Median: 3, Low: 0.5, High: 8, Trials: []float64{8, 0.5, 3}}, r.TotalRatio)
	assert.InDelta(t, 1, r.UnixTotalRatio.Median, 1e-9)
	assert.InDelta(t, 1, r.Ratio, 1e-9)
	assert.InDelta(t, 200, r.Fabricnet.Mean, 1e-9)

	paced := Latency
	paced.Paced = true
	assert.Zero(t, Workload{Unit: paced}.Compare(samples).TotalRatio)
	assert.Zero(t, Workload{Unit: Latency}.Compare(map[Transport][]Sample{ViaFabric: taking(1)}).TotalRatio)
}

func TestTotalTimeComesLastInTheTable(t *testing.T) {
	r := Workload{Name: "w", Unit: Latency}.Compare(map[Transport][]Sample{
		ViaFabric: taking(100, 200, 400),
		ViaTCP:    taking(800, 100, 1200),
	})
	heads, cells := r.row(true, false)
	assert.Equal(t, []string{
		"workload", "fabricnet", "net", "ratio", "p99", "net p99", "CPU", "net CPU",
		"messages", "completions", "calls", "wake-ups", "sleeps", "spills",
		"mean", "net mean", "by total", "range", "bytes copied",
	}, heads)
	assert.Equal(t, []string{"200 ns", "800 ns", "3.00x", "0.50-8.00x", "0"}, cells[len(cells)-5:])
}

func TestPlotShowsTheRatioByTotalTime(t *testing.T) {
	r := Report{Results: []Result{{Size: 1, workload: Workload{Sweep: StreamSweep}, Ratio: 64, TotalRatio: TotalRatio{Median: 8}}}}
	assert.Contains(t, r.SVG(), ">8x<")
	assert.NotContains(t, r.SVG(), ">16x<")
}

func TestFiguresKeepThreeDigits(t *testing.T) {
	assert.Equal(t, "1.00 µs", Latency.Format(999.7))
	assert.Equal(t, "26.4 µs", Latency.Format(26_440))
	assert.Equal(t, "165 MB/s", Bandwidth.Format(165e6))
}

func TestDetailsJoinTheirObjectInJSON(t *testing.T) {
	type detail struct {
		Extra int `json:"extra,omitzero"`
	}
	const usual = `{"value":0,"trials":null,"mean_ns":0,"cpu_ns":0,"mean_trials_ns":null`
	for d, want := range map[any]string{nil: usual + "}", detail{}: usual + "}", detail{7}: usual + `,"extra":7}`} {
		got, err := json.Marshal(&Figures{Detail: d})
		require.NoError(t, err)
		assert.JSONEq(t, want, string(got))
	}
}
