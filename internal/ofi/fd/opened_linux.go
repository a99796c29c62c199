package fd

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// No call says which descriptors a provider has just opened. There are two ways
// to find out, and both belong inside [WithoutForks].
//
// A search compares the whole table before and after. A probe looks only at the
// lowest free numbers, which are those that the kernel hands out. Another thread
// can take them or free a lower one meanwhile, so a probe counts only if it
// finds just what the call is known to open.

// A tally counts descriptors by kind.
type tally [kinds]int

func (t tally) total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

// A haul is the inheritable descriptors that have been found, by kind.
type haul [kinds][]int

func collect(fds []int) (h haul) {
	for _, fd := range fds {
		if !inheritable(fd) {
			continue
		}
		if k := kindOf(fd); k != plainFile {
			h[k] = append(h[k], fd)
		}
	}
	return h
}

// only leaves out the kinds that want has none of, which are somebody else's.
func (h haul) only(want tally) haul {
	for k := range h {
		if want[k] == 0 {
			h[k] = nil
		}
	}
	return h
}

func (h haul) tally() (t tally) {
	for k, fds := range h {
		t[k] = len(fds)
	}
	return t
}

func (h haul) mark() {
	for _, fd := range slices.Concat(h[:]...) {
		unix.CloseOnExec(fd)
	}
}

// lastSeen is what the program had at the last search. The lock opening guards it.
var lastSeen snapshot

// search returns what open opens, at a cost that grows with the table.
func search(open func() error) (haul, error) {
	lastSeen = takeSnapshot()
	err := open()
	return collect(takeSnapshot().since(lastSeen)), err
}

// probe returns what open has put on the numbers that were due, of the kinds in want.
func probe(want tally, open func() error) (haul, error) {
	if want.total() == 0 {
		return haul{}, open()
	}
	closes.watch()
	due := lowestFree(want.total() * probeMargin)
	err := open()
	due = append(due, closes.freed()...)
	slices.Sort(due)
	return collect(slices.Compact(due)).only(want), err
}

// complete makes up for a probe that has missed. Where the program has opened
// descriptors of the same kind since the last search, ours cannot be told from
// them, and it adds none.
func (h haul) complete(want tally) haul {
	now := takeSnapshot()
	for k, fds := range collect(now.since(lastSeen)) {
		if len(h[k]) < want[k] && len(fds) == want[k] {
			h[k] = fds
		}
	}
	for _, fd := range slices.Concat(h[:]...) {
		delete(now, fd)
	}
	lastSeen = now
	return h
}

// closes tells a probe which numbers our own endpoints free, since a busy
// process closes them all the time.
var closes = closeLog{underWay: map[int]bool{}}

type closeLog struct {
	mu       sync.Mutex
	underWay map[int]bool
	watched  bool
	done     []int // since watch
}

func (l *closeLog) begin(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.underWay[fd] = true
}

func (l *closeLog) end(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.underWay, fd)
	if l.watched {
		l.done = append(l.done, fd)
	}
}

func (l *closeLog) watch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watched = true
}

// freed ends the watch, and returns the numbers that may have become free during it.
func (l *closeLog) freed() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	fds := slices.AppendSeq(l.done, maps.Keys(l.underWay))
	l.watched, l.done = false, nil
	return fds
}
