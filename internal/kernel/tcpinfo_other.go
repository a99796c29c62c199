//go:build !linux

package kernel

import (
	"net"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/transport"
)

func socketStatus(syscall.Conn) transport.Status    { return transport.Status{} }
func leastMoved(syscall.Conn) (read, written int64) { return 0, 0 }

// OnlyIPv6 matters only to fabrics, of which this system has none.
func OnlyIPv6(*net.TCPListener) bool { return false }

// InOtherNamespace reports false, since this system has no network namespaces.
func InOtherNamespace(*net.TCPListener) bool { return false }

// steeringOf matters only to fabrics too.
func steeringOf(syscall.RawConn, bool) string { return "" }
