package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

const (
	pingPongTool = "fi_pingpong"
	floorChild   = "floor-child"
	// floorWorkload does the same work as the tool.
	floorWorkload = "roundtrip"
)

// A floor is the round trip of libfabric's own fi_pingpong, which polls without
// rest and has no flow control.
type floor struct {
	Mean    float64   `json:"mean_ns,omitzero"` // is the median of Trials
	Trials  []float64 `json:"trials,omitzero"`
	Omitted string    `json:"omitted,omitzero"` // says why there is no figure
}

// A floorAppendix adds the floor to a report.
type floorAppendix struct {
	Floor floor `json:"floor"`
}

// withFloor has fi_pingpong take its turn among the trials of floorWorkload.
func withFloor(list []bench.Workload) []bench.Workload {
	w := &list[slices.IndexFunc(list, func(w bench.Workload) bool { return w.Name == floorWorkload })]
	appendix := new(floorAppendix)
	w.Baseline = func(ctx context.Context, report *bench.Report, ours bench.Sample) {
		report.Appendix = appendix
		if appendix.Floor.Omitted == "" {
			appendix.Floor.add(pingPong(ctx, report, w.Size, ours.Ops))
		}
	}
	return list
}

func (f *floor) add(ns float64, err error) {
	if err != nil {
		*f = floor{Omitted: err.Error()}
		return
	}
	f.Trials = append(f.Trials, ns)
	f.Mean = bench.Median(f.Trials)
}

func (a *floorAppendix) Text(report *bench.Report) string {
	f := a.Floor
	if f.Omitted != "" {
		return fmt.Sprintf("No floor: %s.\n", f.Omitted)
	}
	ours := report.Results[0].Fabricnet.Mean // floorWorkload comes first.
	text := fmt.Sprintf("Floor: fi_pingpong's mean round trip is %s. fabricnet's is %s, or %.2f times that.\n",
		bench.FormatTime(f.Mean), bench.FormatTime(ours), ours/f.Mean)
	if f.Mean > 2*ours {
		text += "That floor is suspect: fi_pingpong never yields, and needs two idle cores.\n"
	}
	return text
}

// pingPong returns the nanoseconds of a round trip. fi_pingpong's control
// socket binds the wildcard address, so it runs only in a network namespace of
// its own.
func pingPong(ctx context.Context, report *bench.Report, size, trips int) (float64, error) {
	provider, endpoint := report.Provider, "rdm"
	switch provider {
	case "tcp", "sockets":
		endpoint = "msg"
	case "shm", "tcp;ofi_rxm":
	default:
		return 0, fmt.Errorf("%s cannot run on %s over loopback", pingPongTool, provider)
	}
	if _, err := exec.LookPath(pingPongTool); err != nil {
		return 0, fmt.Errorf("%s is not on PATH (Debian has it in libfabric-bin)", pingPongTool)
	}

	limit := 4*report.Duration + 10*time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := cmdline.Self(ctx, floorChild, "-p", provider, "-e", endpoint, "-S", strconv.Itoa(size), "-I", strconv.Itoa(trips))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := startIsolated(cmd); err != nil {
		return 0, fmt.Errorf("%s would listen on every interface, and cannot have its own network namespace: %w", pingPongTool, err)
	}
	if err := cmd.Wait(); ctx.Err() != nil {
		return 0, fmt.Errorf("%s did not finish in %v; it needs two idle cores", pingPongTool, limit)
	} else if err != nil {
		return 0, fmt.Errorf("%s failed: %s", pingPongTool, strings.Join(strings.Fields(stderr.String()), " "))
	}
	return parsePingPong(stdout.String())
}

// parsePingPong doubles the tool's figure, which is for one way.
func parsePingPong(output string) (float64, error) {
	head, row, _ := strings.Cut(strings.TrimSpace(output), "\n")
	column, cells := slices.Index(strings.Fields(head), "usec/xfer"), strings.Fields(row)
	if column >= 0 && column < len(cells) {
		if usec, err := strconv.ParseFloat(cells[column], 64); err == nil && usec > 0 {
			return 2 * usec * 1000, nil
		}
	}
	return 0, errors.New("no usec/xfer in the output of " + pingPongTool)
}
