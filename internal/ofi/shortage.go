package ofi

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// startDescriptors is enough to load libfabric, and for verbs to open eight adapters.
const startDescriptors = 24

// CheckDescriptors returns an error if too few are free for libfabric or one of
// its providers to start. The loader reads its cache once in a process, and verbs
// looks for devices once, so what they miss for want of one stays missing.
func CheckDescriptors() error {
	if err := fd.CheckFree(startDescriptors); err != nil {
		return descriptorError(err)
	}
	return nil
}

func descriptorError(errno error) error {
	return fmt.Errorf("libfabric needs %d free descriptors to start: close some, or raise ulimit -n: %w", startDescriptors, errno)
}

// IsShortage reports whether err is a lack of memory or descriptors, which may pass.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
