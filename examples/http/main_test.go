package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// The test binary stands in for the example, so the tests need no compiler.
const mainEnv = "FABRICNET_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(mainEnv) != "" {
		main()
		return
	}
	m.Run()
}

// example prepares a run of the example. A libdir replaces the system's libfabric.
func example(t *testing.T, libdir string, args ...string) *exec.Cmd {
	testenv.Listen(t).Close() // Skips, or fails in CI, if the provider is missing.
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), mainEnv+"=1", "FABRICNET_PROVIDERS="+testenv.Provider())
	if libdir != "" {
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libdir)
	}
	cmd.Stderr = os.Stderr
	return cmd
}

func startServer(t *testing.T, libdir string) (address string, pid int) {
	cmd := example(t, libdir, "-listen", testenv.Addr())
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context kills it.
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), cmd.Process.Pid
}

func checkClient(t *testing.T, cmd *exec.Cmd) {
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "over the "+testenv.Provider()+" provider")
	assert.Contains(t, string(out), "SHA-256 matches")
}

func TestOneProcess(t *testing.T) { checkClient(t, example(t, "")) }

func TestDefaultServesAPlainClient(t *testing.T) {
	cmd := example(t, "", "-plain")
	cmd.Env = append(cmd.Env, "FABRICNET_PROVIDERS=")
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Regexp(t, `(?s)over the kernel provider.*SHA-256 matches`, string(out))
}

func TestTwoProcesses(t *testing.T) {
	address, _ := startServer(t, "")
	checkClient(t, example(t, "", "-dial", address))
}

func TestLibfabricVersionsTalkToEachOther(t *testing.T) {
	libdirs := filepath.SplitList(os.Getenv("FABRICNET_TEST_LIBDIRS"))
	if len(libdirs) == 0 {
		t.Skip("FABRICNET_TEST_LIBDIRS is empty; make test-versions runs this")
	}
	names := map[string]string{"": "system"}
	for _, dir := range libdirs {
		names[dir] = filepath.Base(filepath.Dir(dir))
	}
	for serverDir, server := range names {
		t.Run(server, func(t *testing.T) {
			address, pid := startServer(t, serverDir)
			if serverDir != "" {
				// The loader falls back to the system's library in silence.
				dir, err := filepath.EvalSymlinks(serverDir)
				require.NoError(t, err)
				maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
				require.NoError(t, err)
				require.Contains(t, string(maps), filepath.Join(dir, "libfabric.so"))
			}
			for clientDir, client := range names {
				t.Run(client, func(t *testing.T) { checkClient(t, example(t, clientDir, "-dial", address)) })
			}
		})
	}
}
