package session

import "time"

const (
	// A dialer keeps an endpoint that has no link for dialerIdle. A listener
	// keeps it for longer, so that it ends no endpoint that a dial is about to use.
	dialerIdle, listenerIdle = 30 * time.Second, time.Minute

	// An endpoint counts as silent if it takes silenceFloor, and twice what it took
	// last time, to answer for a link.
	silenceFloor = 200 * time.Millisecond
	// connectPatience is how long a dial waits for another's connect before it
	// begins its own. That one may be backing off from a host that has since returned.
	connectPatience = time.Second
	// leastPatience keeps dials that have next to no time from connecting in droves.
	leastPatience = 10 * time.Millisecond

	// reviewPeriod is how long a connect may outlive the program's last connection. Its shard takes as long again.
	reviewPeriod = 100 * time.Millisecond

	// orderPatience is how long a dial that has its link waits to hear that this is queued.
	orderPatience = time.Second

	// blockedMemory is how long endpoints do without control sockets once those have failed to get in.
	blockedMemory = time.Minute
	// connectTries bounds the connects of one dial that start over.
	connectTries = 3

	// pathPatience is how long a path may be silent before another is tried.
	pathPatience = time.Second
	// spreadPause follows a failure to add an endpoint to a session, on that path.
	spreadPause = 10 * time.Second
)

const (
	// A listener waits for a confirmation for confirmPeriods times the handshake's
	// timeout, since the dialer may have written and closed long before it arrives.
	confirmPeriods = 15

	// maxMoves bounds the new lanes that one endpoint has in handshake.
	maxMoves = 4

	// defaultMaxConns is for all hosts together. One host's ports bound it anyway.
	defaultMaxConns = 1 << 20

	// A listener gives out the ports from firstPort up. It prefers the quiet ones,
	// outside the ephemeral range from which Linux gives a socket its port.
	firstPort                     = 1024
	firstEphemeral, lastEphemeral = 32768, 60999
	hostPorts                     = 1<<16 - firstPort
)
