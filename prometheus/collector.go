// Package prometheus exports fabricnet's metrics to Prometheus:
//
//	import fabricprom "github.com/fabricnet/fabricnet/prometheus"
//
//	prometheus.MustRegister(fabricprom.NewCollector())
//
// It is a module of its own, so that other programs do not depend on client_golang.
package prometheus

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fabricnet/fabricnet"
)

// NewCollector returns a collector of [fabricnet.ReadMetrics]. Those are the whole
// process's, so a registry takes only one. [fabricnet.ProviderMetrics] explains the
// values of the label "cause".
func NewCollector() prometheus.Collector { return collector{} }

type collector struct{}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

// A series is a metric whose value comes from a T.
type series[T, V any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(T) V
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("fabricnet_"+name, help, labels, nil)
}

type (
	process  = fabricnet.Metrics
	provider = fabricnet.ProviderMetrics
	lane     = fabricnet.LaneMetrics
)

var ofProcess = []series[process, int64]{
	{desc("copied_bytes_total", "Bytes that fabricnet has copied on fabrics."), counter,
		func(m process) int64 { return m.BytesCopied }},
	{desc("sent_messages_total", "Messages sent on fabrics."), counter,
		func(m process) int64 { return m.MessagesSent }},
	{desc("received_messages_total", "Messages received on fabrics."), counter,
		func(m process) int64 { return m.MessagesReceived }},
	{desc("spills_total", "Times that a fabric stood still, so that messages went by TCP."), counter,
		func(m process) int64 { return m.Spills }},
	{desc("spilled_bytes_total", "Bytes that went by TCP then."), counter,
		func(m process) int64 { return m.BytesSpilled }},
	{desc("completions_total", "Entries read from completion queues."), counter,
		func(m process) int64 { return m.Completions }},
	{desc("libfabric_calls_total", "Calls into libfabric to post, poll and prepare to sleep."), counter,
		func(m process) int64 { return m.Calls }},
	{desc("spins_total", "Waits that ended while polling."), counter,
		func(m process) int64 { return m.Spins }},
	{desc("sleeps_total", "Waits that parked their goroutine."), counter,
		func(m process) int64 { return m.Sleeps }},
	{desc("wakeups_total", "Wake-ups of the progress goroutines."), counter,
		func(m process) int64 { return m.Wakeups }},
	{desc("used_buffers", "Registered buffers in use."), gauge,
		func(m process) int64 { return m.BuffersInUse }},
	{desc("free_buffers", "Registered buffers that are free."), gauge,
		func(m process) int64 { return m.BuffersFree }},
	{desc("registered_bytes", "Registered memory."), gauge,
		func(m process) int64 { return m.RegisteredBytes }},
	{desc("buffered_bytes", "Memory set aside for unread and unsent data."), gauge,
		func(m process) int64 { return m.BufferedBytes }},
	{desc("memory_limit_bytes", "The limit on registered memory."), gauge,
		func(m process) int64 { return m.MemoryLimit }},
	{desc("pinned_limit_bytes", "The part of the locked-memory limit that buffers may take."), gauge,
		func(m process) int64 { return m.PinnedLimit }},
}

var ofProvider = []series[provider, int64]{
	{desc("connections", "Open connections.", "provider"), gauge,
		func(m provider) int64 { return m.Connections }},
	{desc("dials_total", "Dials that returned a connection.", "provider"), counter,
		func(m provider) int64 { return m.Dials }},
	{desc("accepts_total", "Connections that Accept returned.", "provider"), counter,
		func(m provider) int64 { return m.Accepts }},
	{desc("read_bytes_total", "Bytes read from connections.", "provider"), counter,
		func(m provider) int64 { return m.BytesRead }},
	{desc("written_bytes_total", "Bytes written to connections.", "provider"), counter,
		func(m provider) int64 { return m.BytesWritten }},
}

var byCause = []series[provider, map[string]int64]{
	{desc("refusals_total", "Clients that a listener turned away.", "provider", "cause"), counter,
		func(m provider) map[string]int64 { return m.Refusals }},
	{desc("dial_failures_total", "Dials that failed on this provider and on all others.", "provider", "cause"), counter,
		func(m provider) map[string]int64 { return m.DialFailures }},
	{desc("fallbacks_total", "Dials that passed over this provider and connected on another.", "provider", "cause"), counter,
		func(m provider) map[string]int64 { return m.Fallbacks }},
	{desc("failovers_total", "Times that connections lost their fabric and went on by TCP.", "provider", "cause"), counter,
		func(m provider) map[string]int64 { return m.Failovers }},
	{desc("recoveries_total", "Times that they returned to a fabric.", "provider", "cause"), counter,
		func(m provider) map[string]int64 { return m.Recoveries }},
}

var ofLane = []series[lane, int64]{
	{desc("lane_read_bytes_total", "Bytes read, by the way that they came.", "provider", "device", "lane"), counter,
		func(m lane) int64 { return m.BytesRead }},
	{desc("lane_written_bytes_total", "Bytes written, by the way that they went.", "provider", "device", "lane"), counter,
		func(m lane) int64 { return m.BytesWritten }},
}

var (
	blocked = desc("blocked_seconds_total", "Time that writes have waited for the peer or the fabric.")
	resets  = desc("resets_total", "Connections that broke.", "cause")
	serving = desc("listeners", "Listeners that serve an address on a provider. It is 0 if they have had to skip that.", "address", "provider")
)

func (collector) Describe(to chan<- *prometheus.Desc) {
	describe(to, ofProcess)
	describe(to, ofProvider)
	describe(to, byCause)
	describe(to, ofLane)
	to <- blocked
	to <- resets
	to <- serving
}

func describe[T, V any](to chan<- *prometheus.Desc, all []series[T, V]) {
	for _, s := range all {
		to <- s.desc
	}
}

func (collector) Collect(to chan<- prometheus.Metric) {
	collectListeners(to)
	m := fabricnet.ReadMetrics()
	for _, s := range ofProcess {
		to <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(s.value(m)))
	}
	to <- prometheus.MustNewConstMetric(blocked, counter, m.Blocked.Seconds())
	for cause, n := range m.Resets {
		to <- prometheus.MustNewConstMetric(resets, counter, float64(n), cause)
	}
	for _, l := range m.Lanes {
		for _, s := range ofLane {
			to <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(s.value(l)), l.Provider, l.Device, string(l.Lane))
		}
	}
	for name, p := range m.Providers {
		for _, s := range ofProvider {
			to <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(s.value(p)), name)
		}
		for _, s := range byCause {
			for cause, n := range s.value(p) {
				to <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(n), name, cause)
			}
		}
	}
}

func collectListeners(to chan<- prometheus.Metric) {
	counts := map[[2]string]float64{} // Several may share a port.
	for _, l := range fabricnet.Listeners() {
		for _, name := range l.Info.Providers {
			counts[[2]string{l.Addr.String(), name}]++
		}
		for _, skip := range l.Info.Skipped {
			counts[[2]string{l.Addr.String(), skip.Provider}] += 0
		}
	}
	for labels, n := range counts {
		to <- prometheus.MustNewConstMetric(serving, gauge, n, labels[:]...)
	}
}
