package bench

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
)

const pingPongTool = "fi_pingpong"

// Floor is the round trip of libfabric's own fi_pingpong, which polls without
// rest and has no flow control.
type Floor struct {
	Mean    float64   `json:"mean_ns,omitzero"` // the median of Trials
	Trials  []float64 `json:"trials,omitzero"`
	Omitted string    `json:"omitted,omitzero"` // why there is no figure
}

func (f *Floor) add(ns float64, err error) {
	if err != nil {
		*f = Floor{Omitted: err.Error()}
		return
	}
	f.Trials = append(f.Trials, ns)
	f.Mean = median(f.Trials)
}

// pingPong returns the nanoseconds of a round trip. fi_pingpong's control
// socket binds the wildcard address, so it runs only in a network namespace of
// its own.
func (r *runner) pingPong(ctx context.Context, size, trips int) (float64, error) {
	provider, endpoint := r.report.Provider, "rdm"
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

	limit := 4*r.Duration + 10*time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := r.Floor(ctx, "-p", provider, "-e", endpoint, "-S", strconv.Itoa(size), "-I", strconv.Itoa(trips))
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
