//go:build linux && cgo && !nofabric

package ofi

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLoadersComplaintIsAShortageOnlyIfItMayPass(t *testing.T) {
	for complaint, passes := range map[string]bool{
		"cannot open shared object file: Too many open files":       true,
		"cannot open shared object file: Cannot allocate memory":    true,
		"cannot open shared object file: No such file or directory": false,
		"cannot allocate memory in static TLS block":                false,
		"failed to map segment from shared object":                  false,
	} {
		assert.Equal(t, passes, IsShortage(loadError("libfabric.so.1: "+complaint)), complaint)
	}
}
