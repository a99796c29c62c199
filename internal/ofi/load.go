//go:build linux && cgo && !nofabric

package ofi

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
)

// loaded is what has come of opening libfabric, once that has succeeded.
var loaded struct {
	sync.Mutex
	lib *library
}

// CheckBuild returns why this program can never load libfabric, or nil. It costs nothing.
func CheckBuild() error { return checkLinking() }

// A static program's dlopen brings in a second libc, which knows nothing of the
// program's threads. libfabric then crashes the process now and then.
var checkLinking = sync.OnceValue(func() error {
	if C.fn_is_static() {
		return errors.New("this program is statically linked, and cannot load libfabric safely: link it without -static")
	}
	return nil
})

// Load opens libfabric, which can take a third of a second. The library is never
// closed. If it cannot be opened, the next call tries again.
func Load() (Library, error) {
	if err := CheckBuild(); err != nil {
		return nil, err
	}
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.lib == nil {
		version, err := openLibrary()
		if err != nil {
			return nil, err
		}
		loaded.lib = &library{version: version}
	}
	if v := loaded.lib.version; v.Before(Oldest) {
		return nil, fmt.Errorf("libfabric %v is too old: install %v or later, or put one on LD_LIBRARY_PATH", v, Oldest)
	}
	return loaded.lib, nil
}

func openLibrary() (Version, error) {
	if err := CheckDescriptors(); err != nil {
		return Version{}, err
	}
	var version C.uint32_t
	if reason := C.fn_load(&version); reason != nil {
		return Version{}, loadError(C.GoString(reason))
	}
	skipDestructors()
	return Version{int(version >> 16), int(version & 0xffff)}, nil
}

// loadError explains the loader's complaint, which has no error number.
func loadError(reason string) error {
	for _, errno := range []syscall.Errno{syscall.ENFILE, syscall.EMFILE} {
		if strings.Contains(strings.ToLower(reason), errno.Error()) {
			return descriptorError(errno)
		}
	}
	if strings.Contains(reason, "static TLS") { // It speaks of memory, but will not pass.
		return fmt.Errorf("cannot load libfabric (%s): name libfabric.so.1 in LD_PRELOAD", reason)
	}
	if strings.Contains(reason, "allocate memory") {
		return fmt.Errorf("cannot load libfabric now (%s): free some memory, or raise ulimit -v: %w", reason, syscall.ENOMEM)
	}
	if strings.Contains(reason, "failed to map segment") { // That may be for good, so it is no shortage.
		return fmt.Errorf("cannot load libfabric (%s): free some memory, raise ulimit -v, "+
			"or move the library off a noexec mount", reason)
	}
	return fmt.Errorf("cannot load libfabric (%s): install the package libfabric1 or libfabric", reason)
}
