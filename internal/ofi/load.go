//go:build linux && cgo && !nofabric

package ofi

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"
)

// Load opens libfabric on the first call, which can take a third of a second.
// The library is never closed.
func Load() (Library, error) { return load() }

var load = sync.OnceValues(func() (Library, error) {
	var version C.uint32_t
	if reason := C.fn_load(&version); reason != nil {
		return nil, fmt.Errorf("cannot load libfabric (%s): install the package libfabric1 or libfabric, "+
			"or set FABRICNET_PROVIDERS=kernel to use plain TCP", C.GoString(reason))
	}
	skipDestructors()
	lib := &library{version: Version{int(version >> 16), int(version & 0xffff)}}
	if lib.version.Before(Oldest) {
		return nil, fmt.Errorf("libfabric %v is too old: install %v or later, or put one on LD_LIBRARY_PATH", lib.version, Oldest)
	}
	return lib, nil
})
