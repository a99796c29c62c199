package fabricnet

import "sync"

// A tally counts one kind of event, by provider and cause.
type tally struct {
	mu     sync.Mutex
	counts map[event]int64
}

type event struct{ provider, cause string }

var dials, accepts, refusals, dialFailures, fallbacks, resets tally

func (t *tally) add(provider, cause string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = make(map[event]int64)
	}
	t.counts[event{provider, cause}]++
}

func (t *tally) byProvider() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	sums := make(map[string]int64)
	for e, n := range t.counts {
		sums[e.provider] += n
	}
	return sums
}

// byCause counts one provider's events, or those of all if it is "".
func (t *tally) byCause(provider string) map[string]int64 {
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
