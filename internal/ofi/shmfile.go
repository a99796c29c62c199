//go:build linux && cgo && !nofabric

package ofi

// #include "shim.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// An shm endpoint's queues lie in a file that the provider leaves sparse, and to
// touch a hole while the file system is full is a SIGBUS. So that signal is caught
// while the provider sets the file up, and the queues are allocated before their use.

const (
	shmDir = "/dev/shm"
	// The queues come first in the file, with no more than shmEntrySize for each entry.
	// What follows is written at once, or is for larger messages than are ever sent.
	shmEntrySize = 5 << 10
)

// enableInFile is fi_enable where Spec.SparseFile is set.
func (e *endpoint) enableInFile() error {
	rdmOpen.Lock()
	err := check("fi_enable", C.fn_enable_sparse(e.ep))
	rdmOpen.Unlock()
	if err != nil {
		return explainFull(err)
	}
	name, err := e.Name()
	if err != nil {
		return err
	}
	// This also fails if there is no file, for which release 2.6 reports success and crashes later.
	return e.d.spec.allocateQueues(name)
}

// allocateQueues gives pages to the queues of the endpoint that has the name.
func (s Spec) allocateQueues(name []byte) error {
	f, err := os.OpenFile(shmFileOf(name), os.O_RDWR|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(s.queueSize())*shmEntrySize)
		if !errors.Is(err, syscall.EINTR) {
			return explainFull(os.NewSyscallError("fallocate", err))
		}
	}
}

func shmFileOf(name []byte) string {
	return filepath.Join(shmDir, filepath.Base(string(bytes.TrimRight(name, "\x00"))))
}

func explainFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("too little is free in %s for an endpoint: enlarge it, or remove files from it: %w", shmDir, err)
	}
	return err
}
