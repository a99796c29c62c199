package fabricnet

import (
	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// The errors of dialing and listening match these with [errors.Is], as well as
// the error numbers that TCP would give.
var (
	// ErrUnavailable means that no listed provider could even try: each is absent
	// from this host, or cannot carry the address. [ProviderInfo.Err] matches it too.
	ErrUnavailable = provider.ErrUnavailable

	// ErrBacklogFull means that a dial's time has run out while the listener had as
	// many connections waiting for Accept as it takes. A later dial may succeed.
	ErrBacklogFull = wire.ErrBacklog

	// ErrMemoryLimit means that this process or the listener's has reached
	// [SetMemoryLimit] or its locked-memory limit.
	ErrMemoryLimit = budget.ErrLimit
)
