package ep

import "time"

// BusyLoad is the [Endpoint.Load] from which a further endpoint is worth having.
const BusyLoad = 4

// ReviewPeriod is how long a lane's ring stays larger than its traffic needs.
const ReviewPeriod = 500 * time.Millisecond

const (
	// shortFrame is the largest frame that goes ahead of longer ones, and that may
	// wait for a loaded shard's next round.
	shortFrame = 8 << 10

	// minFrame is the least room that is worth giving to a frame.
	minFrame = 64

	// creditPatience is how long a closing link with much to send waits before it overdraws.
	creditPatience = 50 * time.Millisecond
	// A FIN with no payload before it gets finPatience to leave. If it has not,
	// those of the next finGap get none, so that a run of closes is never slow.
	finPatience, finGap = 10 * time.Millisecond, 100 * time.Millisecond

	// retimeEvery is how often a busy endpoint measures its round trip.
	retimeEvery = 5 * time.Second
)
