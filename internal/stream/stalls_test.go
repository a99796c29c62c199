package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// firstStall is when the run of stalledLog began.
const firstStall = time.Minute

// stalledLog returns a log in which peer 0 has just stalled.
func stalledLog() *stallLog {
	l := new(stallLog)
	l.record(firstStall-closePatience, firstStall, 0)
	return l
}

func TestPatienceAfterAStall(t *testing.T) {
	assert.Equal(t, closePatience, new(stallLog).patience(1, 0, 0), "nothing has stalled")
	l := stalledLog()
	assert.Zero(t, l.patience(firstStall+runGap, 0, 0), "the same peer")
	assert.Equal(t, runGap, l.patience(firstStall, 1, 0), "another peer")
	assert.Equal(t, closePatience, l.patience(firstStall+1, 0, firstStall+1), "it has been heard from since")
	assert.Equal(t, closePatience, l.patience(firstStall+runGap+1, 0, 0), "a pause ends the run")
}

func TestManyStalledPeersShareASecond(t *testing.T) {
	l, now := stalledLog(), firstStall
	for peer := uint64(1); peer <= 1000; peer++ {
		var want time.Duration
		if peer <= 100 {
			want = runGap / time.Duration(peer)
		}
		require.Equal(t, want, l.patience(now, peer, 0), "peer %d", peer)
		l.record(now, now+want, peer)
		now += want
	}
	assert.Less(t, now-firstStall, time.Second)
}

func TestStallBesideTheFirstTakesNoShare(t *testing.T) {
	l := stalledLog()
	l.record(firstStall-closePatience+1, firstStall+1, 1)
	assert.Zero(t, l.patience(firstStall+1, 1, 0))
	assert.Equal(t, runGap, l.patience(firstStall+1, 2, 0))
}

func TestRunEndsAndTheNextForgetsItsPeers(t *testing.T) {
	l, now := stalledLog(), firstStall
	for ; now <= firstStall+runLength; now += runGap {
		require.Zero(t, l.patience(now, 0, 0))
		l.record(now, now, 0)
	}
	require.Equal(t, closePatience, l.patience(now, 0, 0))
	l.record(now, now+closePatience, 1)
	assert.Equal(t, runGap, l.patience(now+closePatience, 0, 0))
}
