package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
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
	Retaken  int           `json:"retaken,omitzero"` // trials that steal time had spoilt
	Results  []Result      `json:"results"`
	Omitted  []Omission    `json:"omitted,omitzero"`
	Appendix Appendix      `json:"-"`
}

// An Appendix is a struct whose fields join those of the report in JSON.
type Appendix interface {
	// Text returns the lines that end the table.
	Text(*Report) string
}

// MarshalJSON adds the fields of the appendix.
func (r *Report) MarshalJSON() ([]byte, error) {
	type plain Report
	return joinObjects((*plain)(r), r.Appendix)
}

// joinObjects encodes the fields of two structs as one object. The second may be nil.
func joinObjects(first, second any) ([]byte, error) {
	head, err := json.Marshal(first)
	if err != nil || second == nil {
		return head, err
	}
	tail, err := json.Marshal(second)
	if err != nil || string(tail) == "{}" {
		return head, err
	}
	return slices.Concat(head[:len(head)-1], []byte(","), tail[1:]), nil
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
	Unit      string   `json:"unit"`
	Fabricnet *Figures `json:"fabricnet"`
	Net       *Figures `json:"net,omitzero"`
	Unix      *Figures `json:"unix,omitzero"`

	// Above 1, fabricnet is better. Zero means that there is no ratio.
	Ratio     float64 `json:"ratio,omitzero"`
	UnixRatio float64 `json:"unix_ratio,omitzero"`

	// These compare operations over elapsed time, whatever the unit.
	TotalRatio     TotalRatio `json:"total_ratio,omitzero"`
	UnixTotalRatio TotalRatio `json:"unix_total_ratio,omitzero"`

	workload Workload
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
	P50    float64   `json:"p50_ns,omitzero"`
	P99    float64   `json:"p99_ns,omitzero"`
	CPU    float64   `json:"cpu_ns"`
	Counts *Counts   `json:"counts,omitzero"`

	MeanTrials []float64 `json:"mean_trials_ns"` // the values that Mean is the median of

	Detail any `json:"-"` // is a struct from the workload's Summarize
}

// MarshalJSON adds the fields of the detail.
func (f *Figures) MarshalJSON() ([]byte, error) {
	type plain Figures
	return joinObjects((*plain)(f), f.Detail)
}

// Counts measure fabricnet's work in terms that hold on an emulated device too.
type Counts struct {
	Messages    float64 `json:"messages"`
	Completions float64 `json:"completions"`
	Calls       float64 `json:"calls"`
	Wakeups     float64 `json:"wakeups"`
	Sleeps      float64 `json:"sleeps"`
	Spills      float64 `json:"spills"`
	Copied      float64 `json:"copied_bytes"`
}
