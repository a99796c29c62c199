//go:build linux

package faults

import (
	"io"
	"math"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// needEmptyNetwork keeps a benchmark from changing the host's network.
func needEmptyNetwork(b *testing.B) {
	b.Helper()
	if interfaces, _ := net.Interfaces(); len(interfaces) != 1 {
		b.Skip("run it in a network namespace of its own, with unshare -rn")
	}
}

// startMirror makes farHost a mirror of nearHost, which each packet takes delay to
// come back from. It needs no netem, which many kernels lack.
func startMirror(b *testing.B, delay time.Duration) {
	needEmptyNetwork(b)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	require.NoError(b, err)
	request, err := unix.NewIfreq("mirror")
	require.NoError(b, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	require.NoError(b, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	tun := os.NewFile(uintptr(fd), "mirror")
	b.Cleanup(func() { _ = tun.Close() })
	run(b, "ip link set lo up")
	run(b, "ip link set mirror up mtu 65000 txqueuelen 10000")
	run(b, "ip address add %s/24 dev mirror", nearHost)

	type packet struct {
		bytes []byte
		due   time.Time
	}
	packets := make(chan packet, 1<<14)
	go func() {
		defer close(packets)
		buf := make([]byte, 1<<16)
		for n, err := tun.Read(buf); err == nil; n, err = tun.Read(buf) {
			if buf[0]>>4 == 4 { // Swapping IPv4's two addresses changes no checksum.
				packets <- packet{slices.Concat(buf[:12], buf[16:20], buf[12:16], buf[20:n]), time.Now().Add(delay)}
			}
		}
	}()
	go func() {
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = tun.Write(p.bytes) // TCP sends it again.
		}
	}()
}

// uploadRate returns the bytes a second of an upload through the mirror, once that has reached its speed.
func uploadRate(b *testing.B, ln net.Listener, dial func(network, address string) (net.Conn, error)) float64 {
	defer ln.Close()
	client, err := dial("tcp", portAt(farHost, ln))
	require.NoError(b, err)
	defer client.Close()
	server, err := ln.Accept()
	require.NoError(b, err)
	defer server.Close()

	const warmUp, timed = 64 * mib, 256 * mib
	written := background(func() error { return new(flow).write(client, warmUp+timed) })
	receive := func(n int64) {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(server, n), make([]byte, 256*kib))
		require.NoError(b, err)
	}
	receive(warmUp)
	start := time.Now()
	receive(timed)
	rate := timed / time.Since(start).Seconds()
	require.NoError(b, <-written)
	return rate
}

func BenchmarkLongPath(b *testing.B) {
	startMirror(b, 10*time.Millisecond)
	address := net.JoinHostPort(nearHost, "0")
	var ours, kernel float64
	for b.Loop() {
		ours += uploadRate(b, listenAt(b, testenv.Config(), address), (&fabricnet.Dialer{Config: testenv.Config()}).Dial)
		ln, err := net.Listen("tcp", address)
		require.NoError(b, err)
		kernel += uploadRate(b, ln, net.Dial)
	}
	b.ReportMetric(ours/float64(b.N)/1e6, "MB/s")
	b.ReportMetric(ours/kernel, "x-kernel")
}

// closeTime returns how long it takes to close 60 idle connections through the mirror, one after another.
func closeTime(b *testing.B, ln net.Listener, dial func(network, address string) (net.Conn, error)) time.Duration {
	defer ln.Close()
	var servers []net.Conn
	for range 60 {
		client, err := dial("tcp", portAt(farHost, ln))
		require.NoError(b, err)
		defer client.Close()
		server, err := ln.Accept()
		require.NoError(b, err)
		require.NoError(b, new(flow).write(server, kib))
		require.NoError(b, new(flow).read(client, kib))
		servers = append(servers, server)
	}
	time.Sleep(200 * time.Millisecond)
	start := time.Now()
	for _, server := range servers {
		require.NoError(b, server.Close())
	}
	return time.Since(start)
}

func BenchmarkClosesOnALongPath(b *testing.B) {
	startMirror(b, 10*time.Millisecond)
	address := net.JoinHostPort(nearHost, "0")
	var ours, kernel time.Duration
	for b.Loop() {
		ours += closeTime(b, listenAt(b, testenv.Config(), address), (&fabricnet.Dialer{Config: testenv.Config()}).Dial)
		ln, err := net.Listen("tcp", address)
		require.NoError(b, err)
		kernel += closeTime(b, ln, net.Dial)
	}
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "ms/60")
	b.ReportMetric(kernel.Seconds()*1000/float64(b.N), "kernel-ms/60")
	b.ReportMetric(float64(kernel)/float64(ours), "x-kernel")
}

// These first bytes tell a peer in the role sorting what a connection is for.
const (
	uploadMark = 'u'
	pingMark   = 'p'
)

// pingsBesideUpload returns the times of 64 B round trips to a server that also
// takes an upload, through a link that carries 10 Mbit/s towards it.
func pingsBesideUpload(b *testing.B, server script, dial func(network, address string) (net.Conn, error)) (times []time.Duration) {
	const warmUp, timed, pause, fewest = 2 * time.Second, 5 * time.Second, 10 * time.Millisecond, 10
	far := launchFarPeer(b)
	defer far.kill(b)
	defer far.unplug()
	// The queue is long, so that only the sender decides how much waits in it.
	run(b, "tc qdisc add dev near root tbf rate 10mbit burst 5k latency 1s")
	server.Role, server.Addr = sorting, net.JoinHostPort(farHost, "0")
	far.perform(b, server)
	open := func(mark byte) net.Conn {
		c, err := dial("tcp", far.addr)
		require.NoError(b, err)
		require.NoError(b, c.(interface{ SetLinger(int) error }).SetLinger(0))
		_, err = c.Write([]byte{mark})
		require.NoError(b, err)
		return c
	}
	ping, upload := open(pingMark), open(uploadMark)
	defer ping.Close()
	defer upload.Close()

	uploading := background(func() error { return new(flow).write(upload, math.MaxInt) })
	time.Sleep(warmUp)
	for end := time.Now().Add(timed); time.Now().Before(end) || len(times) < fewest; time.Sleep(pause) {
		start := time.Now()
		require.NoError(b, exchange(ping, 64))
		times = append(times, time.Since(start))
	}
	staysBlocked(b, 0, uploading)
	return times
}

func BenchmarkPingBesideUploadOnASlowPath(b *testing.B) {
	if onShm() {
		b.Skip("shm crosses no link")
	}
	needEmptyNetwork(b)
	var ours, kernel []time.Duration
	for b.Loop() {
		ours = append(ours, pingsBesideUpload(b, script{}, (&fabricnet.Dialer{Config: testenv.Config()}).Dial)...)
		kernel = append(kernel, pingsBesideUpload(b, script{Plain: true}, net.Dial)...)
	}
	percentile := func(times []time.Duration, p int) float64 {
		slices.Sort(times)
		return times[len(times)*p/100].Seconds() * 1000
	}
	b.ReportMetric(percentile(ours, 50), "median-ms")
	b.ReportMetric(percentile(ours, 99), "p99-ms")
	b.ReportMetric(percentile(kernel, 50), "kernel-median-ms")
	b.ReportMetric(percentile(kernel, 99), "kernel-p99-ms")
	b.ReportMetric(percentile(kernel, 50)/percentile(ours, 50), "x-kernel")
}
