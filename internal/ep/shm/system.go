package shm

import "time"

// A System is what the provider asks of the operating system. The simulation has its own.
type System interface {
	// NewFile returns a file of FileSize bytes that holds no pages, and whose size nobody can change.
	NewFile() (File, error)
	// Listen takes a name that no process listens on: a path, or with "@" one in the calling thread's network namespace.
	Listen(name string) (Listener, error)
	// Dial never waits. Its socket takes the name from, unless that is empty.
	Dial(from, name string) (Socket, error)
}

// A File is memory that can be passed to another process. No access to it can fault.
type File interface {
	Map(offset, size int) ([]byte, error)
	Unmap([]byte)
	// Allocate gives a part its pages, and Deallocate takes them from every process that maps it.
	Allocate(offset, size int) error
	Deallocate(offset, size int)
	Close()
}

// A Listener accepts sockets.
type Listener interface {
	Accept() (Socket, error)
	Close() error
}

// A Socket is a connected Unix socket. Only Receive and Sleep wait.
type Socket interface {
	// SameUser reports whether the peer has this process's user.
	SameUser() bool
	// Send writes a short message, and passes a file with it unless that is nil.
	Send([]byte, File) error
	// Receive reads one such message, or none if the peer has gone. If no descriptor is free for its file,
	// it leaves the message for the next call.
	Receive([]byte) (n int, f File, err error)

	// Ring writes one byte, which ends the peer's Sleep.
	Ring()
	// Discard drops the bytes that the peer's calls of Ring have written.
	Discard()
	// HungUp reports whether the peer has hung up or died.
	HungUp() bool
	// HangUp reaches the peer even if a child process has a copy of the socket.
	HangUp()

	// Sleep calls step at once, and whenever the peer has rung or hung up, until step reports true.
	Sleep(step func() bool)
	// SetDeadline ends Receive and Sleep at the given time. Any goroutine may call it.
	SetDeadline(time.Time)
	Close() error
}
