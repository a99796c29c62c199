//go:build linux

package faults

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// childEnv tells the test binary that it is a child. Its value is peerChild,
// or the name of the one test to run.
const (
	childEnv  = "FABRICNET_TEST_CHILD"
	peerChild = "peer"
)

// A childOption adjusts a child before it starts.
type childOption func(*exec.Cmd)

func withEnv(setting string) childOption {
	return func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, setting) }
}

// ownEndpoints has the child share no endpoint.
var ownEndpoints = withEnv(ownEndpointsEnv + "=1")

// ownNetwork gives the child an empty network namespace, in which it is root.
func ownNetwork(cmd *exec.Cmd) {
	attr := cmd.SysProcAttr
	attr.Cloneflags = syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

func ownMounts(cmd *exec.Cmd) { cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNS }

// unprivileged subjects the child to the limits that root is exempt from.
func unprivileged(cmd *exec.Cmd) {
	const nobody = 65534
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
}

// child prepares to run the test binary again.
func child(kind string, options []childOption) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe") // Its real directory may be closed to the child.
	// The library must keep libfabric's signal handlers out with no help.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(s string) bool { return strings.Contains(s, "_NO_BACKTRACE=") })
	// The race detector's pause at exit would give unfinished sends time to finish.
	cmd.Env = append(cmd.Env, childEnv+"="+kind, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	for _, option := range options {
		option(cmd)
	}
	return cmd
}

func isChild(t *testing.T) bool { return os.Getenv(childEnv) == t.Name() }

// isolate runs the calling test again in a process of its own, where it may
// change limits and timeouts. It reports true there. In the parent it takes on
// the child's result and reports false, and the test should return.
func isolate(t *testing.T, options ...childOption) bool {
	t.Helper()
	if isChild(t) {
		return true
	}
	cmd := isolated(t, 3*patience(), options)
	out, err := cmd.CombinedOutput()
	adoptResult(t, cmd, string(out), err)
	return false
}

// isolated prepares a child that runs only the calling test.
func isolated(t *testing.T, timeout time.Duration, options []childOption) *exec.Cmd {
	cmd := child(t.Name(), options)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd.Args = append(cmd.Args, "-test.v", "-test.run="+only, "-test.timeout="+timeout.String())
	for _, name := range []string{"test.short", "test.gocoverdir", "flood", "grpc", "soak", "seed"} {
		cmd.Args = append(cmd.Args, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	return cmd
}

// adoptResult skips or fails the test if its child did.
func adoptResult(t *testing.T, cmd *exec.Cmd, report string, err error) {
	t.Helper()
	switch {
	case cmd.Process == nil && (errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.ENOSPC)):
		testenv.Missing(t, "cannot make a network namespace: %v", err)
	case err == nil && strings.Contains(report, "--- SKIP: "+t.Name()+" "):
		t.Skip(report)
	case err != nil || !strings.Contains(report, "--- PASS: "+t.Name()+" "):
		t.Fatalf("child: %v\n%s", err, report)
	}
}
