// Package testenv picks the provider and address that this module's tests
// run on, so that one set of tests serves every provider.
package testenv

import (
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/fabricnet/fabricnet"
)

// Provider returns the provider under test: the first that
// FABRICNET_PROVIDERS lists, or else tcp.
func Provider() string {
	first, _, _ := strings.Cut(os.Getenv("FABRICNET_PROVIDERS"), ",")
	first = strings.TrimSpace(first)
	if first == "" {
		return "tcp"
	}
	return first
}

// Config selects the provider under test and no other.
func Config() fabricnet.Config { return fabricnet.Config{Providers: []string{Provider()}} }

// Exclusive reports whether the tests run with an endpoint for each connection.
func Exclusive() bool { return os.Getenv("FABRICNET_EXCLUSIVE") == "1" }

// OnVerbs reports whether the provider under test needs an RDMA device.
func OnVerbs() bool { return strings.HasPrefix(Provider(), "verbs") }

// OnSoftIWARP reports whether the tests run in the guest of scripts/rdma-vm --driver siw.
func OnSoftIWARP() bool { return os.Getenv("RDMA_DRIVER") == "siw" }

// BuiltWith reports whether the test's build has a setting, such as -race or CGO_ENABLED.
func BuiltWith(key, value string) bool {
	build, _ := debug.ReadBuildInfo() // A module's test has it.
	return slices.Contains(build.Settings, debug.BuildSetting{Key: key, Value: value})
}

// Host returns the address to listen on. RDMA has no loopback, so on verbs it
// is the device's address in RDMA_ADDR, which scripts/rdma-vm sets.
func Host() string {
	if addr := os.Getenv("RDMA_ADDR"); addr != "" && OnVerbs() {
		return addr
	}
	return "127.0.0.1"
}

// Addr returns Host with port 0.
func Addr() string { return net.JoinHostPort(Host(), "0") }

// Once skips a test whose outcome depends on neither the provider nor its sharing of endpoints,
// in a run that only repeats the tests for another. FABRICNET_TEST_AGAIN=1 marks such a run.
func Once(t testing.TB) {
	t.Helper()
	if os.Getenv("FABRICNET_TEST_AGAIN") != "" {
		t.Skip("it is the same on every provider, and FABRICNET_TEST_AGAIN is set")
	}
}

// Missing skips a test for want of something that CI must have, and fails it there.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	why := fmt.Sprintf(format, args...)
	if os.Getenv("CI") != "" {
		t.Fatal("CI must provide this: " + why)
	}
	t.Skip(why)
}

// Listen listens on the provider under test until the test ends.
func Listen(t testing.TB) *fabricnet.Listener {
	t.Helper()
	return ListenWith(t, fabricnet.ListenConfig{Config: Config()})
}

// ListenWith is Listen with options.
func ListenWith(t testing.TB, lc fabricnet.ListenConfig) *fabricnet.Listener {
	t.Helper()
	ln, err := lc.Listen(t.Context(), "tcp", Addr())
	if err != nil && strings.Contains(err.Error(), "no usable provider") {
		Missing(t, "%v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	return ln.(*fabricnet.Listener)
}

// Dial connects on the provider under test until the test ends.
func Dial(t testing.TB, address string) *fabricnet.Conn {
	t.Helper()
	c, err := (&fabricnet.Dialer{Config: Config()}).DialContext(t.Context(), "tcp", address)
	return own(t, c, err)
}

// Accept takes one connection, which lasts until the test ends.
func Accept(t testing.TB, ln net.Listener) *fabricnet.Conn {
	t.Helper()
	c, err := ln.Accept()
	return own(t, c, err)
}

// Pair returns both ends of a connection on the provider under test.
func Pair(t testing.TB) (client, server *fabricnet.Conn) {
	t.Helper()
	ln := Listen(t)
	return Dial(t, ln.Addr().String()), Accept(t, ln)
}

func own(t testing.TB, c net.Conn, err error) *fabricnet.Conn {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	if info, _ := fabricnet.InfoOf(c); info.Provider != Provider() {
		t.Fatalf("the connection is on %q, not on %q", info.Provider, Provider())
	}
	return c.(*fabricnet.Conn)
}
