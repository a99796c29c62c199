//go:build !linux

package fabricnet

import "net"

func readSocketStatus(*net.TCPConn, *ConnStatus)    {}
func leastMoved(*net.TCPConn) (read, written int64) { return 0, 0 }

// onlyIPv6 and inOtherNamespace matter only to fabrics, of which this system has none.
func onlyIPv6(*net.TCPListener) bool         { return false }
func inOtherNamespace(*net.TCPListener) bool { return false }
