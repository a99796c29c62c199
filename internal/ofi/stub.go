//go:build !linux || !cgo || nofabric

package ofi

import (
	"errors"
	"runtime"
)

// CheckBuild reports why this build has no libfabric.
func CheckBuild() error {
	if runtime.GOOS != "linux" {
		return errors.New("libfabric is supported on Linux only, and not on " + runtime.GOOS)
	}
	return errors.New("this program was built without libfabric (CGO_ENABLED=0 or the tag nofabric): " +
		"install libfabric-dev or libfabric-devel and rebuild with cgo")
}

// Load fails as CheckBuild does.
func Load() (Library, error) { return nil, CheckBuild() }

// HeapInUse returns 0: nothing in this build allocates from the C heap.
func HeapInUse() int64 { return 0 }

func (Code) text() string { return "unknown" }
