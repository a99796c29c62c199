//go:build linux && cgo && !nofabric

package fabricnet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// withLibrary is rerun with another libfabric.so.1, which build makes in dir.
func withLibrary(t *testing.T, build func(dir, library string)) bool {
	t.Helper()
	if testenv.OnVerbs() {
		t.Skip("it is the same on every provider")
	}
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
