//go:build linux && cgo && !nofabric

package fabricnet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// withLibrary is rerun with another libfabric.so.1, which build makes in dir.
func withLibrary(t *testing.T, build func(dir, library string)) bool {
	t.Helper()
	testenv.Once(t)
	dir := t.TempDir()
	build(dir, filepath.Join(dir, "libfabric.so.1"))
	return rerun(t, "env", "LD_LIBRARY_PATH="+dir)
}

func requireOnlyKernelWorks(t *testing.T, says ...string) {
	t.Helper()
	_, listenErr := listen(t, on("tcp"), "tcp", "127.0.0.1:0")
	_, dialErr := dial(t, on("tcp"), "tcp", "127.0.0.1:1")
	for _, text := range says {
		require.ErrorContains(t, listenErr, text)
		require.ErrorContains(t, dialErr, text)
	}
	ln, err := listen(t, on("verbs", "kernel"), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c, err := dial(t, on("verbs", "kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))
}

func TestLibraryThatCannotLoadIsExplained(t *testing.T) {
	if withLibrary(t, func(_, library string) { require.NoError(t, os.WriteFile(library, []byte("junk"), 0o600)) }) {
		requireOnlyKernelWorks(t, "cannot load libfabric", "install the package")
	}
}

func TestOlderLibraryIsRefused(t *testing.T) {
	if withLibrary(t, func(dir, library string) {
		versions := filepath.Join(dir, "versions")
		require.NoError(t, os.WriteFile(versions, []byte("FABRIC_1.0 { global: fi_version; };"), 0o600))
		cc := exec.Command("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-Wl,--version-script="+versions)
		cc.Stdin = strings.NewReader("unsigned fi_version(void) { return 1 << 16 | 11; }")
		out, err := cc.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}) {
		requireOnlyKernelWorks(t, "libfabric 1.11 is too old", "install 1.17 or later")
	}
}

func libfabricIsLoaded(t *testing.T) bool {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Contains(string(maps), "libfabric.so")
}

// requireServedWithoutLibfabric also requires that the listener and a dialer on verbs give the reason for it.
func requireServedWithoutLibfabric(t *testing.T, listenOn, reason string) {
	useDefaults(t)
	ln, err := listen(t, fabricnet.Config{}, "tcp", listenOn)
	require.NoError(t, err)
	c, err := dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))
	assert.Equal(t, "shm", infoOf(t, c).Provider)
	c, err = dial(t, on("verbs", "kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	require.Len(t, infoOf(t, c).Skipped, 1)
	assert.Contains(t, infoOf(t, c).Skipped[0].Reason, reason)
	assert.Contains(t, ln.(*fabricnet.Listener).Info().Skipped[0].Reason, reason)
	require.False(t, libfabricIsLoaded(t))

	fabricnet.Providers(t.Context())
	require.True(t, libfabricIsLoaded(t), "the test cannot see the library")
}

func TestDefaultLoadsNothingOnLoopback(t *testing.T) {
	if rerun(t, "env") {
		requireServedWithoutLibfabric(t, "localhost:0", "loopback")
	}
}

func TestDefaultLoadsNothingWithoutAnRDMADevice(t *testing.T) {
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) > 0 {
		t.Skip("this host has an RDMA device")
	}
	if isolated(t) {
		out, err := exec.Command("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; ip address add 198.51.100.1 dev lo").CombinedOutput()
		require.NoError(t, err, "%s", out)
		requireServedWithoutLibfabric(t, "198.51.100.1:0", "no RDMA device")
	}
}

func TestStaticProgramFindsTheFabricUnavailable(t *testing.T) {
	testenv.Once(t)
	program := filepath.Join(t.TempDir(), "http")
	out, err := exec.Command("go", "build", "-o", program, "-ldflags=-linkmode=external -extldflags=-static", "./examples/http").CombinedOutput()
	require.NoError(t, err, "%s", out)

	t.Setenv("FABRICNET_PROVIDERS", "tcp")
	out, err = exec.Command(program).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "statically linked")

	t.Setenv("FABRICNET_PROVIDERS", "tcp,kernel")
	out, err = exec.Command(program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "over the kernel provider")

	t.Setenv("FABRICNET_PROVIDERS", "shm")
	out, err = exec.Command(program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "over the shm provider")
}
