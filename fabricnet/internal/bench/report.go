package bench

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
)

// A Report is the outcome of a run.
type Report struct {
	Provider string        `json:"provider"` // that the connections took
	Device   string        `json:"device,omitzero"`
	Skipped  []string      `json:"skipped,omitzero"` // providers listed before it, and why
	Go       string        `json:"go"`
	Platform string        `json:"platform"`
	CPUs     int           `json:"cpus"`
	OneHost  bool          `json:"one_host"`
	Repeats  int           `json:"repeats"`
	Duration time.Duration `json:"duration_ns"`
	Results  []Result      `json:"results"`
	Floor    *Floor        `json:"floor,omitzero"`
	Omitted  []Omission    `json:"omitted,omitzero"`
}

// An Omission is a workload that was selected but could not run.
type Omission struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// omissions names the omitted workloads, in one clause for each reason.
func (r *Report) omissions() []string {
	names := make(map[string][]string)
	for _, o := range r.Omitted {
		names[o.Why] = append(names[o.Why], o.Name)
	}
	var clauses []string
	for _, why := range slices.Sorted(maps.Keys(names)) {
		clauses = append(clauses, strings.Join(names[why], ", ")+": "+why)
	}
	return clauses
}

func (r *Report) nothingLeft() error {
	return fmt.Errorf("cannot run %s", strings.Join(r.omissions(), "; nor "))
}

// A Result compares the transports on one workload.
type Result struct {
	Name      string   `json:"name"`
	About     string   `json:"about"`
	Size      int      `json:"size"`
	Unit      unit     `json:"unit"`
	Fabricnet *Figures `json:"fabricnet"`
	Net       *Figures `json:"net,omitzero"`
	Unix      *Figures `json:"unix,omitzero"`

	// Above 1, fabricnet is better. Zero means that there is no ratio.
	Ratio     float64 `json:"ratio,omitzero"`
	UnixRatio float64 `json:"unix_ratio,omitzero"`

	// These compare operations over elapsed time, whatever the unit.
	TotalRatio     TotalRatio `json:"total_ratio,omitzero"`
	UnixTotalRatio TotalRatio `json:"unix_total_ratio,omitzero"`

	series string
}

// A TotalRatio says how many times as fast fabricnet was by total time. Each
// trial is compared with the other transport's trial of the same round, which
// met much the same load on the host.
type TotalRatio struct {
	Median float64   `json:"median"`
	Low    float64   `json:"low"`
	High   float64   `json:"high"`
	Trials []float64 `json:"trials"` // one for each pair
}

// Figures are medians over the trials of one workload on one transport.
// Costs are per operation, and summed over both processes.
type Figures struct {
	Value  float64   `json:"value"`   // in the result's unit
	Trials []float64 `json:"trials"`  // the values that it is the median of
	Mean   float64   `json:"mean_ns"` // elapsed time over operations
	P99    float64   `json:"p99_ns,omitzero"`
	CPU    float64   `json:"cpu_ns"`
	Counts *Counts   `json:"counts,omitzero"`

	MeanTrials []float64 `json:"mean_trials_ns"` // the values that Mean is the median of

	Bulk float64 `json:"bulk_bytes_per_second,omitzero"` // of the streams beside the operations
	Idle *Idle   `json:"idle,omitzero"`
}

// Idle is what idle connections cost.
type Idle struct {
	Connections int       `json:"connections"`
	SetUp       float64   `json:"setup_ns"` // of all, one after another
	Client      Footprint `json:"client"`   // for each connection
	Server      Footprint `json:"server"`
}

// Counts measure fabricnet's work in terms that hold on an emulated device too.
type Counts struct {
	Messages    float64 `json:"messages"`
	Completions float64 `json:"completions"`
	Calls       float64 `json:"calls"`
	Wakeups     float64 `json:"wakeups"`
	Sleeps      float64 `json:"sleeps"`
	Copied      float64 `json:"copied_bytes"`
}

// A unit is what a workload is judged by.
type unit string

const (
	latency     unit = "ns"
	bandwidth   unit = "B/s"
	rate        unit = "op/s"
	coreShare   unit = "cores"
	allocations unit = "allocs"
	cpuTime     unit = "cpu-ns"
	memory      unit = "B"
)

func (w *workload) value(s sample) float64 {
	perSecond := float64(s.ops) / max(s.elapsed, 1).Seconds()
	switch w.unit {
	case latency:
		return float64(s.p50)
	case bandwidth:
		return perSecond * float64(w.Size)
	case coreShare:
		return float64(s.usage.CPU) / float64(s.elapsed)
	case allocations: // A round trip is a Read and a Write in each process.
		return float64(s.usage.Allocs) / float64(2*s.ops)
	case cpuTime:
		return float64(s.usage.CPU) / float64(s.ops)
	case memory:
		return max(s.client.bytes(), s.server.bytes())
	default:
		return perSecond
	}
}

func (u unit) ratio(ours, theirs *Figures) float64 {
	switch {
	case theirs == nil || u == allocations || ours.Value == 0 || theirs.Value == 0:
		return 0
	case u == bandwidth || u == rate:
		return ours.Value / theirs.Value
	default:
		return theirs.Value / ours.Value
	}
}

// timed reports whether the transport decides how long the operations take.
// In a paced workload the clock does.
func (u unit) timed() bool { return u != coreShare && u != cpuTime }

func (u unit) totalRatio(ours, theirs *Figures) TotalRatio {
	if theirs == nil || !u.timed() {
		return TotalRatio{}
	}
	ratios := make([]float64, len(ours.MeanTrials))
	for i, mean := range ours.MeanTrials {
		ratios[i] = theirs.MeanTrials[i] / mean
	}
	return TotalRatio{Median: median(ratios), Low: slices.Min(ratios), High: slices.Max(ratios), Trials: ratios}
}

func summarize(w workload, samples map[transport][]sample) Result {
	r := Result{
		Name: w.name, About: w.about, Size: w.Size, Unit: w.unit, series: w.series,
		Fabricnet: w.figures(samples[viaFabric]),
		Net:       w.figures(samples[viaTCP]),
		Unix:      w.figures(samples[viaUnix]),
	}
	r.Ratio, r.UnixRatio = w.unit.ratio(r.Fabricnet, r.Net), w.unit.ratio(r.Fabricnet, r.Unix)
	r.TotalRatio, r.UnixTotalRatio = w.unit.totalRatio(r.Fabricnet, r.Net), w.unit.totalRatio(r.Fabricnet, r.Unix)
	ours := samples[viaFabric]
	r.Fabricnet.Counts = &Counts{
		Messages:    perOp(ours, func(s sample) int64 { return s.usage.Messages }),
		Copied:      perOp(ours, func(s sample) int64 { return s.usage.Copied }),
		Completions: perOp(ours, func(s sample) int64 { return s.usage.Completions }),
		Calls:       perOp(ours, func(s sample) int64 { return s.usage.Calls }),
		Wakeups:     perOp(ours, func(s sample) int64 { return s.usage.Wakeups }),
		Sleeps:      perOp(ours, func(s sample) int64 { return s.usage.Sleeps }),
	}
	return r
}

func (w *workload) figures(samples []sample) *Figures {
	if len(samples) == 0 {
		return nil
	}
	values := collect(samples, w.value)
	means := collect(samples, func(s sample) float64 { return float64(max(s.elapsed, 1)) / float64(s.ops) })
	return &Figures{
		Value:  median(values),
		Trials: values,
		Mean:   median(means),
		P99:    median(collect(samples, func(s sample) float64 { return float64(s.p99) })),
		CPU:    perOp(samples, func(s sample) int64 { return s.usage.CPU }),

		MeanTrials: means,

		Bulk: median(collect(samples, func(s sample) float64 { return float64(s.bulk) / max(s.elapsed, 1).Seconds() })),
		Idle: w.idle(samples),
	}
}

func (w *workload) idle(samples []sample) *Idle {
	if w.unit != memory {
		return nil
	}
	medians := func(end func(sample) Footprint) Footprint {
		return Footprint{
			Go:          median(collect(samples, func(s sample) float64 { return end(s).Go })),
			Outside:     median(collect(samples, func(s sample) float64 { return end(s).Outside })),
			Descriptors: median(collect(samples, func(s sample) float64 { return end(s).Descriptors })),
		}
	}
	return &Idle{
		Connections: samples[0].ops,
		SetUp:       median(collect(samples, func(s sample) float64 { return float64(s.elapsed) })),
		Client:      medians(func(s sample) Footprint { return s.client }),
		Server:      medians(func(s sample) Footprint { return s.server }),
	}
}

func perOp(samples []sample, total func(sample) int64) float64 {
	return median(collect(samples, func(s sample) float64 { return float64(total(s)) / float64(s.ops) }))
}

func collect(samples []sample, f func(sample) float64) []float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = f(s)
	}
	return values
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func skips(info fabricnet.Info, unusable map[string]string) []string {
	var list []string
	for _, s := range info.Skipped {
		list = append(list, s.Provider+": "+cmp.Or(unusable[s.Provider], s.Reason))
	}
	return list
}
