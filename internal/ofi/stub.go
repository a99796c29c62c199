//go:build !linux || !cgo || nofabric

package ofi

import (
	"errors"
	"runtime"
)

// Load reports why this build has no libfabric.
func Load() (Library, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("libfabric is supported on Linux only: on " + runtime.GOOS +
			", set FABRICNET_PROVIDERS=kernel to use plain TCP")
	}
	return nil, errors.New("this program was built without libfabric (CGO_ENABLED=0 or the tag nofabric): " +
		"install libfabric-dev or libfabric-devel and rebuild with cgo, or set FABRICNET_PROVIDERS=kernel to use plain TCP")
}

// HeapInUse returns 0: nothing in this build allocates from the C heap.
func HeapInUse() int64 { return 0 }

func (Code) text() string { return "unknown" }
