//go:build linux

package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// asProgram makes the test binary act as the benchmark, and so as its children too.
const asProgram = "FABRICNET_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// program prepares to run the benchmark on the provider under test.
func program(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // The limit only turns a hang into a failure.
	t.Cleanup(cancel)
	cmd := cmdline.Self(ctx, args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", cmdline.ProvidersEnv+"="+testenv.Provider(), "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = time.Second
	return cmd
}

// quick runs for too short a time to say anything about speed.
func quick(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	require.NoError(t, testenv.Listen(t).Close()) // Listen skips the test if the provider is missing.
	return program(t, append([]string{"--repeats", "1", "--duration", "10ms"}, args...)...)
}

// exits runs cmd to its end, expects code, and returns the output.
func exits(t *testing.T, code int, cmd *exec.Cmd) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v\n%s", err, &errOut)
	require.NotContains(t, errOut.String(), "DATA RACE")
	return out.String(), errOut.String()
}

func succeeds(t *testing.T, cmd *exec.Cmd) (stdout string) {
	t.Helper()
	stdout, _ = exits(t, 0, cmd)
	return stdout
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v))
	return v
}

func TestEveryWorkloadRuns(t *testing.T) {
	t.Parallel()
	var want []string
	for _, w := range workloads(1) {
		// The workloads with many files or a cgroup depend on what the host allows, and have tests of their own.
		if w.Sweep == "" && !slices.Contains([]string{"connect-paced-files", "http-3000", "quota"}, w.Name) || w.Name == "sweep/grpc/4" {
			want = append(want, w.Name)
		}
	}
	stdout := succeeds(t, quick(t, "--json", "--sweep", "--idle-conns", "50", "--run", "^("+strings.Join(want, "|")+")$"))
	report, floor := decode[bench.Report](t, stdout), decode[floorAppendix](t, stdout).Floor
	assert.Empty(t, report.Omitted)
	assert.Equal(t, testenv.Provider(), report.Provider)
	assert.True(t, report.OneHost)
	assert.NotEqual(t, floor.Mean > 0, floor.Omitted != "", "a floor, or why not: %+v", floor)

	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		require.NotNil(t, r.Net, r.Name)
		assert.Equal(t, report.Provider == "shm", r.Unix != nil, r.Name)
		assert.Positive(t, r.Fabricnet.Mean, r.Name)
		if r.Name != "idle" { // So few connections may take less memory than the runtime frees meanwhile.
			assert.Equal(t, r.Name != "allocs", r.Ratio > 0, r.Name)
		}
		timed := !strings.HasSuffix(r.Name, "paced") && !strings.HasPrefix(r.Name, "open-")
		assert.Equal(t, timed, r.TotalRatio.Median > 0, r.Name)
		assert.Equal(t, timed && r.Unix != nil, r.UnixTotalRatio.Median > 0, r.Name)
		assert.Equal(t, report.Provider != "kernel", r.Fabricnet.Counts.Messages > 0, r.Name)
	}
	assert.Equal(t, want, names)
}

func TestIdleCountsWhatConnectionsHold(t *testing.T) {
	t.Parallel()
	type result struct{ Fabricnet, Net idleFigures }
	report := decode[struct{ Results []result }](t, succeeds(t, quick(t, "--json", "--run", "^idle$", "--idle-conns", "200")))
	require.Len(t, report.Results, 1)
	ours, theirs := report.Results[0].Fabricnet.Idle, report.Results[0].Net.Idle
	assert.Equal(t, 200, ours.Connections)
	assert.Positive(t, ours.Client.Go)
	assert.Positive(t, ours.Server.Go)
	for _, end := range []footprint{theirs.Client, theirs.Server} {
		assert.InDelta(t, 1, end.Descriptors, 0.02)
		assert.Less(t, end.Go, 2048.0, "a goroutine's stack alone is this large")
	}
}

func TestWhatTheFileLimitForbidsIsLeftOut(t *testing.T) {
	t.Parallel()
	shell, err := exec.LookPath("sh")
	require.NoError(t, err)
	limited := func(pattern string) *exec.Cmd {
		cmd := quick(t, "--providers", "kernel", "--run", pattern)
		cmd.Path, cmd.Args = shell, slices.Concat([]string{shell, "-c", `ulimit -n 128 && exec "$@"`, shell}, cmd.Args)
		return cmd
	}
	stdout := succeeds(t, limited("^(roundtrip|idle|connect-paced.*)$"))
	assert.Contains(t, stdout, "\nconnect-paced ")
	assert.Regexp(t, `Left out idle: only \d+ of 3000 connections opened`, stdout)
	assert.Regexp(t, `Left out connect-paced-files: .*ulimit -n`, stdout)

	_, stderr := exits(t, 1, limited("files"))
	assert.Contains(t, stderr, "cannot run connect-paced-files")
}

func TestDialsBesideManyFiles(t *testing.T) {
	t.Parallel()
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Cur < 16_000 {
		t.Skipf("only %d files may be open", limit.Cur)
	}
	assert.Regexp(t, `\nconnect-paced-files +[\d.]+ .?s CPU +[\d.]+ .?s CPU `, succeeds(t, quick(t, "--run", "files")))
}

func TestReportSaysWhyItHasNoFloor(t *testing.T) {
	t.Parallel()
	cmd := quick(t, "--run", "^roundtrip")
	cmd.Env = append(cmd.Env, "PATH="+t.TempDir())
	assert.Contains(t, succeeds(t, cmd), "No floor: fi_pingpong ")
}

func TestBusyTrialsMayNotOutlastTheComputing(t *testing.T) {
	t.Parallel()
	_, stderr := exits(t, 1, quick(t, "--run", "^busy", "--duration", fmt.Sprint(busyLimit)))
	assert.Contains(t, stderr, "cannot run busy-host, busy-upload, busy-stream-small: cores are not kept busy")
}

func TestBusyProcessEndsWithItsParent(t *testing.T) {
	line, stop, err := cmdline.StartChild(t.Context(), program(t, busyChild))
	require.NoError(t, err)
	assert.Equal(t, "busy", line)
	assert.NoError(t, stop())
}

func TestUsage(t *testing.T) {
	t.Parallel()
	help := succeeds(t, program(t, "--help"))
	assert.Contains(t, help, "--idle-conns NUMBER")
	assert.NotContains(t, help, busyChild)
	assert.NotContains(t, help, floorChild)
	_, stderr := exits(t, 2, program(t, "--idle-conns", "0"))
	assert.Contains(t, stderr, "at least 1")
}

func TestWorkloadsThatNeedPrivilegesRunOrSayWhyNot(t *testing.T) {
	t.Parallel()
	plot := filepath.Join(t.TempDir(), "load.svg")
	report := decode[bench.Report](t, succeeds(t, quick(t, "--json", "--load-svg", plot, "--run", "^(quota|http-3000|open-http-[0-9]+)$")))
	assert.Len(t, report.Results, len(loads)+2-len(report.Omitted))
	for _, omitted := range report.Omitted {
		assert.Regexp(t, "cgroup|ulimit -n", omitted.Why)
	}
	svg, err := os.ReadFile(plot)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(svg, new(any)))
	assert.Contains(t, string(svg), "p99 latency")
}
