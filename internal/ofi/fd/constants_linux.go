package fd

const (
	// A probe looks at probeMargin numbers for each descriptor that it expects,
	// since other threads take some. After probeAttempts, a search is cheaper.
	probeMargin, probeAttempts = 3, 3

	// A listener holds minHandshakes silent clients however small its backlog,
	// but they get only one in handshakeShare of the process's descriptors.
	minHandshakes, handshakeShare = 4096, 4
	// resumeBatch is how many parked sockets the provider gets back for one call.
	resumeBatch = 16
)
