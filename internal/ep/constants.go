package ep

import "time"

// BusyLoad is the [Endpoint.Load] from which a further endpoint is worth having.
const BusyLoad = 4

// ReviewPeriod is how long a lane's ring, or an endpoint's pool, stays larger than its traffic needs.
const ReviewPeriod = 500 * time.Millisecond

const (
	// shortFrame is the largest frame that goes ahead of longer ones, and that may
	// wait for other goroutines' writes.
	shortFrame = 8 << 10

	// minFrame is the least room that is worth giving to a frame.
	minFrame = 64

	// retimeEvery is how often a busy endpoint measures its round trip.
	retimeEvery = 5 * time.Second

	// orphanLimit is how long the last messages of an endpoint without links may stand still. It is about Linux's.
	orphanLimit = 15 * time.Minute

	// entryPatience is how long a dial that has another way waits for its control sockets to get in.
	entryPatience = 250 * time.Millisecond
)
