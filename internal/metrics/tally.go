package metrics

import "sync"

// A Tally counts one kind of event, by provider and cause.
type Tally struct {
	mu     sync.Mutex
	counts map[event]int64
}

type event struct{ provider, cause string }

// Add counts one event. Some kinds have no cause.
func (t *Tally) Add(provider, cause string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = make(map[event]int64)
	}
	t.counts[event{provider, cause}]++
}

// ByProvider counts the events of every cause.
func (t *Tally) ByProvider() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	sums := make(map[string]int64)
	for e, n := range t.counts {
		sums[e.provider] += n
	}
	return sums
}

// ByCause counts one provider's events, or those of all if it is "".
func (t *Tally) ByCause(provider string) map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	sums := make(map[string]int64)
	for e, n := range t.counts {
		if provider == "" || provider == e.provider {
			sums[e.cause] += n
		}
	}
	return sums
}
