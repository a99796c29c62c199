package fd

const (
	// A listener holds minHandshakes silent clients however small its backlog,
	// but they get only one in handshakeShare of the process's descriptors.
	minHandshakes, handshakeShare = 4096, 4
	// resumeBatch is how many parked sockets the provider gets back for one call.
	resumeBatch = 16
)
