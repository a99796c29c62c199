package fd

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// missing skips the test, or fails it in CI.
func missing(t *testing.T, what string, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI needs %s: %v", what, err)
	}
	t.Skipf("this test needs %s: %v", what, err)
}

// isolated runs the calling test again in a network namespace of its own. It
// reports true there, where the test should go on.
func isolated(t *testing.T) bool {
	t.Helper()
	const env = "FABRICNET_TEST_RERUN"
	if os.Getenv(env) == t.Name() {
		return true
	}
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	if _, err := exec.LookPath("ip"); err != nil {
		missing(t, "the ip command", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), env+"="+t.Name(), "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if attr := cmd.SysProcAttr; os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		missing(t, "a network namespace", err)
	}
	require.NoError(t, cmd.Wait(), "%s", &out)
	if bytes.Contains(out.Bytes(), []byte("--- SKIP: ")) {
		t.Skipf("%s", &out)
	}
	require.Contains(t, out.String(), "--- PASS: "+t.Name()+" ")
	return false
}

func TestInterfaceOfNamesTheHolderOfAnAddress(t *testing.T) {
	name, err := InterfaceOf(netip.MustParseAddr("127.0.0.1"))
	require.NoError(t, err)
	ifi, err := net.InterfaceByName(name)
	require.NoError(t, err)
	assert.NotZero(t, ifi.Flags&net.FlagLoopback)

	// Being in an interface's subnet is not enough.
	name, err = InterfaceOf(netip.MustParseAddr("127.9.8.7"))
	require.NoError(t, err)
	assert.Empty(t, name)
}

func TestAddrWatchNoticesThatItsAddressHasLeft(t *testing.T) {
	if !isolated(t) {
		return
	}
	// Some systems grant a namespace, but no rights within it.
	if err := exec.Command("ip", "link", "set", "lo", "up").Run(); err != nil {
		missing(t, "a network namespace that it may configure", err)
	}
	change := func(verb, address string) {
		out, err := exec.Command("ip", "address", verb, address, "dev", "lo").CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	const watched, other = "192.0.2.1", "192.0.2.2"
	change("add", watched+"/32")
	s := newWaitSet(t)
	s.SetArmed(false)
	w, err := NewAddrWatch(netip.MustParseAddr(watched), s)
	require.NoError(t, err)
	defer w.Close()
	assert.NoError(t, w.Check())

	assert.True(t, wakes(s, func() { change("add", other+"/32") }))
	assert.NoError(t, w.Check())
	assertReady(t, s, false, false)

	assert.True(t, wakes(s, func() { change("delete", watched+"/32") }))
	err = w.Check()
	assert.ErrorIs(t, err, unix.EADDRNOTAVAIL)
	assert.ErrorContains(t, err, watched+" has left lo")
}
