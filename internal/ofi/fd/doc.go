// Package fd works round what providers do with file descriptors: it keeps
// them from child processes, finds the sockets that no libfabric call returns,
// and parks a goroutine on a provider's wait descriptors. It has no cgo, and
// is empty on systems other than Linux.
package fd
