package fd

import "time"

const (
	// A probe looks at probeMargin numbers for each descriptor that it expects,
	// since other threads take some. After probeAttempts, a search is cheaper.
	probeMargin, probeAttempts = 3, 3

	// A listener holds minHandshakes silent clients however small its backlog,
	// but they get only one in handshakeShare of the process's descriptors.
	minHandshakes, handshakeShare = 4096, 4

	// hangupsEvery is the least time between two looks for peers that have hung up.
	// No process gets from its last send to its exit faster.
	hangupsEvery = 100 * time.Microsecond
	// ringBytes is what a socket is to hold unread. It takes memory only for what it does hold.
	ringBytes = 2 << 20

	// resumeBatch is how many parked sockets the provider gets back for one call.
	resumeBatch = 16
)
