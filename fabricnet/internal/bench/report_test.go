package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuantilesAreCloseAtEveryScale(t *testing.T) {
	for step := time.Nanosecond; step < 50*time.Millisecond; step *= 7 {
		var part, all histogram
		for i := range 1000 {
			part.add(time.Duration(i+1) * step)
		}
		all.take(&part)
		assert.Zero(t, part.count)
		assert.InEpsilon(t, float64(500*step), float64(all.quantile(0.5)), 0.005)
		assert.InEpsilon(t, float64(990*step), float64(all.quantile(0.99)), 0.005)
	}
}

func TestHistogramClampsWhatIsOutOfRange(t *testing.T) {
	var h histogram
	h.add(-time.Second)
	h.add(time.Hour)
	assert.Zero(t, h.quantile(0.5))
	assert.Greater(t, h.quantile(1), time.Minute)
}

func TestARatioAboveOneFavoursFabricnet(t *testing.T) {
	fast := sample{ops: 2000, elapsed: time.Second, p50: 10, usage: usage{CPU: 1e8, Messages: 4000}}
	slow := sample{ops: 1000, elapsed: time.Second, p50: 20, usage: usage{CPU: 2e8}}
	outlier := sample{ops: 1, elapsed: time.Second, p50: time.Second, usage: usage{CPU: 1e9}}
	for _, u := range []unit{latency, bandwidth, rate, coreShare} {
		r := summarize(workload{spec: spec{Size: 64}, unit: u}, map[transport][]sample{
			viaFabric: {outlier, fast, fast},
			viaTCP:    {slow, slow, outlier},
		})
		assert.InDelta(t, 2, r.Ratio, 1e-9, u)
		assert.InDelta(t, 2, r.Fabricnet.Counts.Messages, 1e-9, u)
		assert.Nil(t, r.Unix)
	}
}

func TestCPUTimeIsPerOperation(t *testing.T) {
	r := summarize(workload{unit: cpuTime}, map[transport][]sample{
		viaFabric: {{ops: 4, elapsed: time.Second, usage: usage{CPU: 8e6}}},
		viaTCP:    {{ops: 2, elapsed: time.Second, usage: usage{CPU: 1e6}}},
	})
	assert.Equal(t, "2.00 ms CPU", r.Unit.format(r.Fabricnet.Value))
	assert.InDelta(t, 0.25, r.Ratio, 1e-9)
	assert.Zero(t, r.TotalRatio)
}

func TestIdleIsJudgedByItsDearerEnd(t *testing.T) {
	before := Footprint{Go: 1 << 20, Outside: 1 << 20, Descriptors: 7}
	client := Footprint{Go: 2 << 20, Outside: 1 << 19, Descriptors: 7}.since(before, 1024)
	server := Footprint{Go: 2 << 20, Outside: 4 << 20, Descriptors: 1031}.since(before, 1024)
	r := summarize(workload{name: "idle", unit: memory}, map[transport][]sample{
		viaFabric: {{ops: 1024, elapsed: time.Second, client: client, server: server}},
	})
	assert.InDelta(t, 4096, r.Fabricnet.Value, 1e-9)
	table := (&Report{Results: []Result{r}}).Table(false)
	assert.Regexp(t, `fabricnet +client +1.00 KiB +1.00 KiB +0.00 KiB +0 +1024 +1.00 s\n`, table)
	assert.Regexp(t, `fabricnet +server +4.00 KiB +1.00 KiB +3.00 KiB +1.00 +1024 +1.00 s\n`, table)
}

// taking returns a trial for each mean. Their medians are all alike.
func taking(means ...time.Duration) []sample {
	var samples []sample
	for _, mean := range means {
		samples = append(samples, sample{ops: 1000, elapsed: 1000 * mean, p50: 10})
	}
	return samples
}

func TestTotalRatioIsTheMedianOverPairs(t *testing.T) {
	samples := map[transport][]sample{
		viaFabric: taking(100, 200, 400),
		viaTCP:    taking(800, 100, 1200),
		viaUnix:   taking(100, 200, 400),
	}
	r := summarize(workload{unit: latency}, samples)
	assert.Equal(t, TotalRatio{Median: 3, Low: 0.5, High: 8, Trials: []float64{8, 0.5, 3}}, r.TotalRatio)
	assert.InDelta(t, 1, r.UnixTotalRatio.Median, 1e-9)
	assert.InDelta(t, 1, r.Ratio, 1e-9)
	assert.InDelta(t, 200, r.Fabricnet.Mean, 1e-9)

	assert.Zero(t, summarize(workload{unit: coreShare}, samples).TotalRatio)
	assert.Zero(t, summarize(workload{unit: latency}, map[transport][]sample{viaFabric: taking(1)}).TotalRatio)
}

func TestTotalTimeComesLastInTheTable(t *testing.T) {
	r := summarize(workload{name: "w", unit: latency}, map[transport][]sample{
		viaFabric: taking(100, 200, 400),
		viaTCP:    taking(800, 100, 1200),
	})
	heads, cells := r.row(true)
	assert.Equal(t, []string{
		"workload", "fabricnet", "net", "ratio", "p99", "net p99", "CPU", "net CPU",
		"messages", "completions", "calls", "wake-ups", "sleeps",
		"mean", "net mean", "by total", "range", "bytes copied",
	}, heads)
	assert.Equal(t, []string{"200 ns", "800 ns", "3.00x", "0.50-8.00x", "0"}, cells[len(cells)-5:])
}

func TestPlotShowsTheRatioByTotalTime(t *testing.T) {
	r := Report{Results: []Result{{Size: 1, series: streamSeries, Ratio: 64, TotalRatio: TotalRatio{Median: 8}}}}
	assert.Contains(t, r.SVG(), ">8x<")
	assert.NotContains(t, r.SVG(), ">16x<")
}

func TestFiguresKeepThreeDigits(t *testing.T) {
	assert.Equal(t, "1.00 µs", latency.format(999.7))
	assert.Equal(t, "26.4 µs", latency.format(26_440))
	assert.Equal(t, "165 MB/s", bandwidth.format(165e6))
	assert.Equal(t, "1.25% core", coreShare.format(0.0125))
}

func TestFloorIsTwoTransfers(t *testing.T) {
	ns, err := parsePingPong("bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec\n64 1k =1k 125k 0.02s 7.76 8.25 0.12\n")
	require.NoError(t, err)
	assert.InDelta(t, 16500, ns, 1e-6)
	_, err = parsePingPong("")
	assert.Error(t, err)
}
