//go:build unix

package main

import (
	"bufio"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// quickBench runs for too short a time to say anything about speed.
func quickBench(t *testing.T, args ...string) *process {
	t.Helper()
	needProvider(t)
	return cli(t, append([]string{"bench", "--repeats", "1", "--duration", "10ms"}, args...)...)
}

func TestBenchRunsEveryWorkload(t *testing.T) {
	t.Parallel()
	want, args := (&bench.Options{Match: regexp.MustCompile("")}).Workloads(), []string{"--json", "--idle-conns", "50"}
	if testing.Short() { // An emulated machine takes too long over these.
		want = slices.DeleteFunc(want, regexp.MustCompile("^(http-300|many-procs|busy-|beside-bulk|idle)").MatchString)
	}
	// This one depends on the descriptor limit, and has a test of its own.
	want = slices.DeleteFunc(want, func(name string) bool { return name == "connect-paced-files" })
	args = append(args, "--run", "^("+strings.Join(want, "|")+")$")
	report := decode[bench.Report](t, quickBench(t, args...).succeeds())
	assert.Empty(t, report.Omitted)
	assert.Equal(t, testenv.Provider(), report.Provider)
	assert.True(t, report.OneHost)
	require.NotNil(t, report.Floor)
	assert.NotEqual(t, report.Floor.Mean > 0, report.Floor.Omitted != "", "a floor, or why not: %+v", report.Floor)

	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		require.NotNil(t, r.Net, r.Name)
		assert.Equal(t, report.Provider == "shm", r.Unix != nil, r.Name)
		assert.Positive(t, r.Fabricnet.Mean, r.Name)
		if r.Name != "idle" { // So few connections may take less memory than the runtime frees meanwhile.
			assert.Equal(t, r.Name != "allocs", r.Ratio > 0, r.Name)
		}
		timed := !strings.HasSuffix(r.Name, "paced")
		assert.Equal(t, timed, r.TotalRatio.Median > 0, r.Name)
		assert.Equal(t, timed && r.Unix != nil, r.UnixTotalRatio.Median > 0, r.Name)
		assert.Equal(t, report.Provider != "kernel", r.Fabricnet.Counts.Messages > 0, r.Name)
	}
	assert.Equal(t, want, names)
}

// withFileLimit has p run under "ulimit -n limit".
func withFileLimit(t *testing.T, limit int, p *process) *process {
	t.Helper()
	shell, err := exec.LookPath("sh")
	require.NoError(t, err)
	script := fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit)
	p.Args = slices.Concat([]string{shell, "-c", script, shell, p.Path}, p.Args[1:])
	p.Path = shell
	return p
}

func skipUnlessLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the idle workload reads /proc")
	}
}

func TestBenchCountsWhatIdleConnectionsHold(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	skipUnlessLinux(t)
	report := decode[bench.Report](t, quickBench(t, "--json", "--run", "^idle$", "--idle-conns", "200").succeeds())
	require.Len(t, report.Results, 1)
	ours, theirs := report.Results[0].Fabricnet.Idle, report.Results[0].Net.Idle
	assert.Equal(t, 200, ours.Connections)
	assert.Positive(t, ours.Client.Go)
	assert.Positive(t, ours.Server.Go)
	for _, end := range []bench.Footprint{theirs.Client, theirs.Server} {
		assert.InDelta(t, 1, end.Descriptors, 0.02)
		assert.Less(t, end.Go, 2048.0, "a goroutine's stack alone is this large")
	}
}

func TestBenchLeavesOutWhatTheFileLimitForbids(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	skipUnlessLinux(t)
	limited := func(pattern string) *process {
		return withFileLimit(t, 128, quickBench(t, "--providers", "kernel", "--run", pattern))
	}
	stdout := limited("^(roundtrip|idle|connect-paced.*)$").succeeds()
	assert.Contains(t, stdout, "\nconnect-paced ")
	assert.Regexp(t, `Left out idle: only \d+ of 3000 connections opened`, stdout)
	assert.Regexp(t, `Left out connect-paced-files: .*ulimit -n`, stdout)

	_, stderr := limited("files").exits(1)
	assert.Contains(t, stderr, "cannot run connect-paced-files")
}

func TestBenchDialsBesideManyFiles(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Cur < 16_000 {
		t.Skipf("only %d files may be open", limit.Cur)
	}
	assert.Regexp(t, `\nconnect-paced-files +[\d.]+ .?s CPU +[\d.]+ .?s CPU `, quickBench(t, "--run", "files").succeeds())
}

func TestBenchSweepsServices(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	report := decode[bench.Report](t, quickBench(t, "--json", "--sweep", "--run", "^sweep/((http|grpc)/4|http-reply/(64B|1MiB))$").succeeds())
	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		assert.Positive(t, r.TotalRatio.Median, r.Name)
	}
	assert.Equal(t, []string{"sweep/http/4", "sweep/grpc/4", "sweep/http-reply/64B", "sweep/http-reply/1MiB"}, names)
}

func TestBusyProcessEndsWithItsParent(t *testing.T) {
	skipIfShort(t)
	assert.NotContains(t, cli(t, "--help").succeeds(), busyCommand.Name)
	busy := cli(t, busyCommand.Name)
	busy.Stdout = nil
	stdin, err := busy.StdinPipe()
	require.NoError(t, err)
	stdout, err := busy.StdoutPipe()
	require.NoError(t, err)
	busy.start()
	awaitLine(t, bufio.NewReader(stdout), "busy")
	require.NoError(t, stdin.Close())
	busy.succeeds()
}

func TestBenchServerTakesOneClientAfterAnother(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	needProvider(t)
	server := cli(t, "bench", "--listen", testenv.Addr())
	address := server.listening()

	stranger := dialTCP(t, address)
	_, err := io.WriteString(stranger, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	server.await("not a request from 'fabricnet bench'")

	for range 2 {
		stdout := quickBench(t, address, "--run", "^roundtrip", "--unix", "--counts").succeeds()
		assert.Contains(t, stdout, "provider "+testenv.Provider())
		assert.Regexp(t, `workload +fabricnet +net +ratio +unix +ratio +p99 .* wake-ups +sleeps +mean +net mean +by total +range +bytes copied\n`, stdout)
		assert.Regexp(t, `\nroundtrip +[\d.]+ .?s +[\d.]+ .?s +[\d.]+x `, stdout)
		assert.NotContains(t, stdout, "stream")
	}
	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	server.succeeds()
}

func TestBenchPlotsASweepAndProfilesBothProcesses(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	dir := t.TempDir()
	stdout := quickBench(t, "--run", "/(1B|16MiB|100)$", "--svg", filepath.Join(dir, "plot.svg"), "--cpuprofile", filepath.Join(dir, "cpu")).succeeds()
	assert.Equal(t, 5, strings.Count(stdout, "\nsweep/"))

	data, err := os.ReadFile(filepath.Join(dir, "plot.svg"))
	require.NoError(t, err)
	var plot struct {
		Dots []struct{} `xml:"circle"`
	}
	require.NoError(t, xml.Unmarshal(data, &plot))
	assert.Len(t, plot.Dots, 4)

	for _, name := range []string{"cpu.client.pprof", "cpu.server.pprof"} {
		file, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Positive(t, file.Size(), name)
	}
}

func TestBenchSaysWhyItHasNoFloor(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	stdout := quickBench(t, "--run", "^roundtrip").env("PATH=" + t.TempDir()).succeeds()
	assert.Contains(t, stdout, "No floor: fi_pingpong ")
}

func TestBenchReportsAnUnusableProvider(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	stdout, stderr := cli(t, "bench", "--providers", "tcp").env("FI_PROVIDER=udp").exits(1)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "no usable provider")
}
