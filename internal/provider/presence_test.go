package provider

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProviderFilterIsReadAsLibfabricReadsIt(t *testing.T) {
	assert.False(t, hides("", "verbs"))
	assert.False(t, hides("TCP,verbs", "tcp"))
	assert.False(t, hides("tcp", "tcp;ofi_rxm"))
	assert.False(t, hides("^shm", "verbs"))
	assert.True(t, hides("tcp", "verbs"))
	assert.True(t, hides("^shm,verbs", "verbs"))
}
