package ofitest

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

var (
	//go:embed standin/standin.c
	standInSource []byte
	//go:embed standin/versions.map
	standInVersions []byte
)

// A StandIn is a directory with a libfabric.so.1 that passes calls on to the real
// one. It adds the providers that need hardware, and faults below the binding. A
// process gets it through LD_LIBRARY_PATH. standin/standin.c has its rules.
type StandIn string

// A Fault is something that a StandIn can do.
type Fault string

const (
	// QueueFails makes a completion queue fail for good.
	QueueFails Fault = "queue-fails"
	// OperationFails turns a completion into a failure, with an adapter's reason.
	OperationFails Fault = "operation-fails"
	// StrayError has efa report an error that belongs to no operation.
	StrayError Fault = "stray-error"
)

// BuildStandIn compiles a StandIn for the libfabric that this process uses.
func BuildStandIn(dir string) (StandIn, error) {
	if _, err := ofi.Load(); err != nil {
		return "", err
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return "", err
	}
	library := regexp.MustCompile(`/\S*/libfabric\.so\S*`).Find(mappings)
	if library == nil {
		return "", errors.New("libfabric is not among this process's mappings")
	}
	versions := filepath.Join(dir, "versions.map")
	if err := os.WriteFile(versions, standInVersions, 0o600); err != nil {
		return "", err
	}
	cc := exec.Command("cc", "-shared", "-fPIC", "-xc", "-", "-o", filepath.Join(dir, "libfabric.so.1"), "-ldl",
		"-Wl,--version-script="+versions, "-DREAL="+strconv.Quote(string(library)), "-DHOME="+strconv.Quote(dir))
	cc.Stdin = bytes.NewReader(standInSource)
	if out, err := cc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cc: %w: %s", err, out)
	}
	return StandIn(dir), nil
}

// Cause has the fault happen once, to the next completion queue that is read.
func (s StandIn) Cause(f Fault) error {
	return os.WriteFile(filepath.Join(string(s), string(f)), nil, 0o600)
}
