package shm

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// queues is a lane as its shard polls it and sleeps on it. It implements [progress.Queues].
// Any news from the peer is one completion, and the peer's going is the only event.
type queues struct{ lane *Lane }

// laneID is what the events of a shard's only lane carry.
const laneID = 1

func (q queues) Poll(out []ofi.Completion) int {
	if !q.lane.hasNews() {
		return 0
	}
	out[0] = ofi.Completion{}
	return 1
}

func (q queues) Event() (ofi.Event, bool) {
	return ofi.Event{Kind: ofi.Disconnected, Endpoint: laneID}, q.lane.isOpen() && q.lane.bell.hungUp()
}

func (q queues) Arm() bool {
	if q.lane.isOpen() {
		q.lane.bell.arm()
	}
	return !q.lane.hasNews()
}

func (q queues) Disarm() {
	if q.lane.isOpen() {
		q.lane.bell.disarm()
	}
}

// Ready reports nothing: Arm has looked at the rings, and whatever comes later ends the next Sleep.
func (queues) Ready() (work, events bool) { return false, false }

func (q queues) Sleep(step func() bool) { q.lane.bell.socket.Sleep(step) }
func (q queues) SetAlarm(t time.Time)   { q.lane.bell.socket.SetDeadline(t) }
func (q queues) Close()                 { _ = q.lane.bell.socket.Close() } // It has been hung up, and has nothing to flush.
