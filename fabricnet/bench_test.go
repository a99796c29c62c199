//go:build unix

package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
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
	want, args := []string{
		"roundtrip", "stream-small", "stream-medium", "stream-large", "stream-file", "stream-func",
		"http", "http-1", "http-300", "http-large", "connect", "connect-4",
	}, []string{"--json"}
	if testing.Short() { // An emulated machine takes too long over 300 clients.
		want = slices.DeleteFunc(want, func(name string) bool { return name == "http-300" })
		args = append(args, "--run", "^("+strings.Join(want, "|")+")$")
	}
	report := decode[bench.Report](t, quickBench(t, args...).succeeds())
	assert.Empty(t, report.Omitted)
	assert.Equal(t, testenv.Provider(), report.Provider)
	assert.True(t, report.OneHost)

	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		require.NotNil(t, r.Net, r.Name)
		assert.Equal(t, report.Provider == "shm", r.Unix != nil, r.Name)
		assert.Positive(t, r.Fabricnet.Mean, r.Name)
		assert.Positive(t, r.Ratio, r.Name)
		assert.Positive(t, r.TotalRatio.Median, r.Name)
		assert.Equal(t, r.Unix != nil, r.UnixTotalRatio.Median > 0, r.Name)
		assert.Equal(t, report.Provider != "kernel", r.Fabricnet.Counts.Messages > 0, r.Name)
	}
	assert.Equal(t, want, names)
}

func TestBenchSweepsServices(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	report := decode[bench.Report](t, quickBench(t, "--json", "--sweep", "--run", "^sweep/(http/4|http-reply/(64B|1MiB))$").succeeds())
	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		assert.Positive(t, r.TotalRatio.Median, r.Name)
	}
	assert.Equal(t, []string{"sweep/http/4", "sweep/http-reply/64B", "sweep/http-reply/1MiB"}, names)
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
		assert.Regexp(t, `workload +fabricnet +net +ratio +unix +ratio +p99 .* wake-ups +sleeps +spills +mean +net mean +by total +range +bytes copied\n`, stdout)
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

func TestBenchReportsAnUnusableProvider(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	stdout, stderr := cli(t, "bench", "--providers", "tcp").env("FI_PROVIDER=udp").exits(1)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "no usable provider")
}
