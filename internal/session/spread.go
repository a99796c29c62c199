package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// These methods choose the path for a session's further endpoints. They need set.mu.

// A way is how to connect one. The zero value dials as the first dial did.
type way struct {
	// detour is set if the path is not the one that was dialed.
	detour  *destination
	path    path
	suspect bool // The last connect on the path has failed.
	// patience, unless it is zero, is how long the path may be silent. It is for a session that has other ways.
	patience time.Duration
}

// way returns that for one of r's paths.
func (s *session) way(r *rescuer, p path) (w way) {
	if r != nil && p != r.dialedPath() {
		w.detour, w.path, w.patience = &r.destination, p, pathPatience
	}
	_, w.suspect = s.failedAt[w.path]
	return w
}

func (s *session) mayTry(w way, now progress.Time) bool {
	return !w.suspect || now >= s.failedAt[w.path]+spreadPause
}

func (s *session) noteFailure(w way) {
	if s.failedAt == nil {
		s.failedAt = make(map[path]progress.Time)
	}
	s.failedAt[w.path] = s.set.shards.Now()
}

// wayToSpread picks the path with the fewest endpoints, and among those the one whose adapters have the fewest.
// Each path may have one, whatever the number of cores.
func (s *session) wayToSpread(now progress.Time) (w way, ok bool) {
	r, paths := s.endpoints[len(s.endpoints)-1].rescuer, []path{{}}
	if r != nil {
		paths = r.paths
	}
	crowding := func(p path) (n int) {
		for _, e := range s.endpoints {
			if e.rescuer == nil || r == nil || e.rescuer.own == p {
				n += crowded
			} else {
				n += e.rescuer.own.overlap(p)
			}
		}
		return n
	}
	for _, p := range slices.SortedStableFunc(slices.Values(paths), func(a, b path) int { return cmp.Compare(crowding(a), crowding(b)) }) {
		room := len(s.endpoints) < s.maxEndpoints || crowding(p) < crowded && len(s.endpoints) < s.provider.Endpoints.PerSession
		if w = s.way(r, p); room && s.mayTry(w, now) {
			return w, true
		}
	}
	return w, false
}

// crowded is more than all other paths' endpoints can add to a path's crowding.
const crowded = 1 << 10

// wayRound picks a path beside that of an endpoint that is silent, or else the one that was dialed.
func (s *session) wayRound(silent *dialedEndpoint, now progress.Time) way {
	if r := silent.rescuer; r != nil {
		for _, p := range awayFrom(r.path(), r.paths) {
			if w := s.way(r, p); p != r.path() && s.mayTry(w, now) {
				return w
			}
		}
	}
	return way{}
}

// mostEndpoints returns how many the session keeps.
func (s *session) mostEndpoints(newest *dialedEndpoint) int {
	if r := newest.rescuer; r != nil && len(r.paths) > 1 {
		return s.provider.Endpoints.PerSession
	}
	return s.maxEndpoints
}
