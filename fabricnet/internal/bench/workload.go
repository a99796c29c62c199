package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
)

// A Workload is one row of the report. Both processes have the same list of them,
// so a client can only name one, and never chooses a size or a number of goroutines.
type Workload struct {
	Name  string
	About string
	Size  int // is the length of a message
	Unit  Unit
	Sweep string // names the sweep that holds the workload, if one does

	// Server serves a trial's listener until that is closed. Errors are left to
	// the client, which sees its connection end.
	Server func(*Listener)
	// Client runs one trial, and usually ends with a call of Session.Time.
	Client func(*Session) (Sample, error)

	// The remaining fields are optional.

	SetUp    SetUp
	Patience time.Duration // is added to the time after which a trial counts as stalled
	// Prepare runs in the client before the workload's first trial, and may run trials of other workloads.
	Prepare func(context.Context, *Client) error
	// Answer runs in the server when the client calls Session.Ask.
	Answer func() (any, error)
	// Summarize turns the trials on one transport into Figures.Detail.
	Summarize func([]Sample) any
	// Note returns text to follow the table.
	Note func(Result) string
	// OwnTable leaves the workload's row to Note. Such a workload is still
	// reported if a transport other than fabricnet meets a Shortfall.
	OwnTable bool
	// Baseline measures something else to compare with, after each round of trials,
	// and keeps the outcome in Report.Appendix. Only a client that started its own
	// server calls Baseline.
	Baseline func(ctx context.Context, report *Report, ours Sample)
}

// A SetUp prepares one of the two processes for a trial, until undo is called.
type SetUp func(context.Context, End) (undo func() error, err error)

// An End describes the process that a SetUp runs in.
type End struct {
	Config fabricnet.Config
	Server bool
	Host   string // is the address at which the server listens
	Remote bool   // is set in a client whose server is on another host
}

func (w *Workload) setUp(ctx context.Context, end End) (undo func() error, err error) {
	if w.SetUp == nil {
		return func() error { return nil }, nil
	}
	return w.SetUp(ctx, end)
}

// A Shortfall says why a trial cannot run here, such as for want of files.
// Limits differ between hosts, so the run goes on without that workload.
type Shortfall string

func (s Shortfall) Error() string { return string(s) }

// A Transport is one column of the report.
type Transport string

// These are the transports that a workload runs on in turn.
const (
	ViaFabric Transport = "fabricnet"
	ViaTCP    Transport = "net"
	ViaUnix   Transport = "unix"
)

// Describe lists workloads for a command's help, with one line for each sweep.
func Describe(workloads []Workload) string {
	var lines []string
	for _, w := range workloads {
		name, about := w.Name, w.About
		if w.Sweep != "" {
			name, about = w.Sweep, "with --sweep"
		}
		if line := fmt.Sprintf("  %-23s%s", name, about); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return "Workloads:\n" + strings.Join(lines, "\n")
}
