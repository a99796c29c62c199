//go:build linux && cgo && !nofabric

package fabricnet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
)

// slowLibrary loads once its directory has a file called ready. It is then too old.
const slowLibrary = `
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
unsigned fi_version(void) { return 1 << 16 | 11; }
__attribute__((constructor)) static void start(void) {
	int dir = open(getenv("LD_LIBRARY_PATH"), O_RDONLY);
	while (faccessat(dir, "ready", F_OK, 0) != 0) usleep(1000);
}`

func TestFirstDialsDoNotSpendTheirTimeoutOnLoadingLibfabric(t *testing.T) {
	if !withLibrary(t, func(dir, library string) {
		versions := filepath.Join(dir, "versions")
		require.NoError(t, os.WriteFile(versions, []byte("FABRIC_1.0 { global: fi_version; };"), 0o600))
		cc := exec.Command("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-Wl,--version-script="+versions)
		cc.Stdin = strings.NewReader(slowLibrary)
		out, err := cc.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}) {
		return
	}
	defer func() {
		require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("LD_LIBRARY_PATH"), "ready"), nil, 0o600))
		_, err := dial(t, on("shm"), "tcp", "127.0.0.1:1")
		assert.ErrorContains(t, err, "too old")
	}()
	ln := listenTCP(t)
	for _, cfg := range []fabricnet.Config{on("shm", "kernel"), on("kernel", "shm")} {
		c, err := (&fabricnet.Dialer{Config: cfg, Timeout: 900 * time.Millisecond}).Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		exchange(t, c, accept(t, ln))
		require.NoError(t, c.Close())
		for _, skip := range infoOf(t, c).Skipped {
			assert.Contains(t, skip.Reason, "still loading libfabric")
		}
	}
}
