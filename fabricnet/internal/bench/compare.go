package bench

import "slices"

// Compare sums up the trials of w, which are in the same order for each transport.
func (w Workload) Compare(samples map[Transport][]Sample) Result {
	ours := samples[ViaFabric]
	r := Result{
		Name: w.Name, About: w.About, Size: w.Size, Unit: w.Unit.Name, workload: w,
		Fabricnet: w.figures(ours),
		Net:       w.figures(samples[ViaTCP]),
		Unix:      w.figures(samples[ViaUnix]),
	}
	r.Ratio, r.UnixRatio = w.Unit.ratio(r.Fabricnet, r.Net), w.Unit.ratio(r.Fabricnet, r.Unix)
	r.TotalRatio, r.UnixTotalRatio = w.Unit.totalRatio(r.Fabricnet, r.Net), w.Unit.totalRatio(r.Fabricnet, r.Unix)
	r.Fabricnet.Counts = &Counts{
		Messages:    perOp(ours, func(u Usage) int64 { return u.Messages }),
		Copied:      perOp(ours, func(u Usage) int64 { return u.Copied }),
		Completions: perOp(ours, func(u Usage) int64 { return u.Completions }),
		Calls:       perOp(ours, func(u Usage) int64 { return u.Calls }),
		Spills:      perOp(ours, func(u Usage) int64 { return u.Spills }),
		Wakeups:     perOp(ours, func(u Usage) int64 { return u.Wakeups }),
		Sleeps:      perOp(ours, func(u Usage) int64 { return u.Sleeps }),
	}
	return r
}

func (w Workload) figures(samples []Sample) *Figures {
	if len(samples) == 0 {
		return nil
	}
	f := &Figures{
		Trials:     collect(samples, func(s Sample) float64 { return w.Unit.Value(s, w.Size) }),
		MeanTrials: collect(samples, func(s Sample) float64 { return float64(max(s.Elapsed, 1)) / float64(s.Ops) }),
		P50:        MedianOf(samples, func(s Sample) float64 { return float64(s.P50) }),
		P99:        MedianOf(samples, func(s Sample) float64 { return float64(s.P99) }),
		CPU:        perOp(samples, func(u Usage) int64 { return u.CPU }),
	}
	f.Value, f.Mean = Median(f.Trials), Median(f.MeanTrials)
	if w.Summarize != nil {
		f.Detail = w.Summarize(samples)
	}
	return f
}

func (u Unit) ratio(ours, theirs *Figures) float64 {
	switch {
	case theirs == nil || u.NoRatio || ours.Value == 0 || theirs.Value == 0:
		return 0
	case u.MoreIsBetter:
		return ours.Value / theirs.Value
	default:
		return theirs.Value / ours.Value
	}
}

func (u Unit) totalRatio(ours, theirs *Figures) TotalRatio {
	if theirs == nil || u.Paced {
		return TotalRatio{}
	}
	ratios := make([]float64, len(ours.MeanTrials))
	for i, mean := range ours.MeanTrials {
		ratios[i] = theirs.MeanTrials[i] / mean
	}
	return TotalRatio{Median: Median(ratios), Low: slices.Min(ratios), High: slices.Max(ratios), Trials: ratios}
}

func perOp(samples []Sample, total func(Usage) int64) float64 {
	return MedianOf(samples, func(s Sample) float64 { return float64(total(s.Usage)) / float64(s.Ops) })
}

// MedianOf returns the median of f over the samples.
func MedianOf(samples []Sample, f func(Sample) float64) float64 { return Median(collect(samples, f)) }

func collect(samples []Sample, f func(Sample) float64) []float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = f(s)
	}
	return values
}

// Median returns the middle of values, of which there must be one at least.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
