package main

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

type trials = map[bench.Transport][]bench.Sample

func TestLessOfACoreIsBetter(t *testing.T) {
	r := bench.Workload{Unit: coreShare}.Compare(trials{
		bench.ViaFabric: {{Ops: 100, Elapsed: time.Second, Usage: bench.Usage{CPU: 125e5}}},
		bench.ViaTCP:    {{Ops: 100, Elapsed: time.Second, Usage: bench.Usage{CPU: 250e5}}},
	})
	assert.Equal(t, "1.25% core", coreShare.Format(r.Fabricnet.Value))
	assert.InDelta(t, 2, r.Ratio, 1e-9)
	assert.Zero(t, r.TotalRatio)
}

func TestCPUTimeIsPerOperation(t *testing.T) {
	r := bench.Workload{Unit: cpuTime}.Compare(trials{
		bench.ViaFabric: {{Ops: 4, Elapsed: time.Second, Usage: bench.Usage{CPU: 8e6}}},
		bench.ViaTCP:    {{Ops: 2, Elapsed: time.Second, Usage: bench.Usage{CPU: 1e6}}},
	})
	assert.Equal(t, "2.00 ms CPU", cpuTime.Format(r.Fabricnet.Value))
	assert.InDelta(t, 0.25, r.Ratio, 1e-9)
	assert.Zero(t, r.TotalRatio)
}

func TestIdleIsJudgedByItsDearerEnd(t *testing.T) {
	before := footprint{Go: 1 << 20, Outside: 1 << 20, Descriptors: 7}
	r := holdWorkload(1024).Compare(trials{bench.ViaFabric: {{Ops: 1024, Elapsed: time.Second, Detail: &footprints{
		Client: footprint{Go: 2 << 20, Outside: 1 << 19, Descriptors: 7}.since(before, 1024),
		Server: footprint{Go: 2 << 20, Outside: 4 << 20, Descriptors: 1031}.since(before, 1024),
	}}}})
	assert.InDelta(t, 4096, r.Fabricnet.Value, 1e-9)
	table := (&bench.Report{Results: []bench.Result{r}}).Table(false)
	assert.Regexp(t, `fabricnet +client +1.00 KiB +1.00 KiB +0.00 KiB +0 +1024 +1.00 s\n`, table)
	assert.Regexp(t, `fabricnet +server +4.00 KiB +1.00 KiB +3.00 KiB +1.00 +1024 +1.00 s\n`, table)
}

func TestRateOfTheBulkStreamsIsReported(t *testing.T) {
	moving := func(rate float64) []bench.Sample {
		return []bench.Sample{{Ops: 1, Elapsed: time.Second, Detail: bulkFigures{rate}}}
	}
	report := &bench.Report{Results: []bench.Result{bulkWorkloads()[0].Compare(trials{bench.ViaFabric: moving(2e9), bench.ViaTCP: moving(1e9)})}}
	assert.Contains(t, report.Table(false), "The streams of beside-bulk moved 2.00 GB/s, and 1.00 GB/s on net.")
	text, err := json.Marshal(report)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"bulk_bytes_per_second":2000000000`)
}

func TestFloorIsTwoTransfers(t *testing.T) {
	ns, err := parsePingPong("bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec\n64 1k =1k 125k 0.02s 7.76 8.25 0.12\n")
	require.NoError(t, err)
	assert.InDelta(t, 16500, ns, 1e-6)
	_, err = parsePingPong("")
	assert.Error(t, err)
}
