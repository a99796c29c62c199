//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// The test binary stands in for the example, so the test needs no compiler.
const mainEnv = "FABRICNET_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(mainEnv) != "" {
		main()
		return
	}
	m.Run()
}

// request returns the process that has answered, and the provider. net/http never
// repeats a POST that it has sent, so nothing hides a failure.
func request(client *http.Client, url string) (pid int, provider string, err error) {
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		info, _ := fabricnet.InfoOf(got.Conn)
		provider = info.Provider
	}}
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(context.Background(), trace), http.MethodPost, url, nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, readErr := io.ReadAll(resp.Body)
	pid, err = strconv.Atoi(string(body))
	return pid, provider, errors.Join(readErr, err)
}

func TestServerIsReplacedAgainAndAgainUnderLoad(t *testing.T) {
	fabric := testenv.Fabric(t)
	if fabric.TCPPort {
		t.Skipf("%s takes the TCP port; this runs on shm and on verbs", fabric.Name)
	}
	cmd := exec.Command(os.Args[0], "-listen", testenv.Addr())
	cmd.Env = append(os.Environ(), mainEnv+"=1", "FABRICNET_PROVIDERS="+fabric.Name+",kernel")
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewReader(stdout)
	var pid int
	var address string
	awaitServer := func() {
		_, err := fmt.Fscanf(lines, "process %d listens on %s\n", &pid, &address)
		require.NoError(t, err)
	}
	awaitServer()
	defer func() {
		assert.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
		_, _ = io.Copy(io.Discard, lines) // It ends with the last of the servers.
		assert.NoError(t, cmd.Wait())
	}()

	url := "http://" + address
	var requests, onFabric atomic.Int64 // The latter is the last process that a new connection reached so.
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for i := range 6 {
		fresh := i%3 != 0
		dialer := &fabricnet.Dialer{Config: fabricnet.Config{Providers: []string{fabric.Name, "kernel"}}}
		if i == 5 {
			dialer.Providers = []string{"kernel"}
		}
		client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: fresh}}
		clients.Go(func() {
			defer client.CloseIdleConnections()
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) { // Or TCP would run out of ports.
				by, provider, err := request(client, url)
				if !assert.NoError(t, err) {
					return
				}
				if requests.Add(1); fresh && provider == fabric.Name {
					onFabric.Store(int64(by))
				}
			}
		})
	}

	for restarts := 0; ; restarts++ {
		require.Eventually(t, func() bool { return onFabric.Load() == int64(pid) }, time.Minute, time.Millisecond,
			"new connections do not return to the fabric")
		if restarts == 10 || restarts == 2 && testing.Short() {
			break
		}
		require.NoError(t, syscall.Kill(pid, syscall.SIGHUP))
		awaitServer()
	}
	t.Logf("%d requests", requests.Load())
}

func TestHandingTheSocketOnLeavesItNonblocking(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	file, err := duplicate(ln.(*net.TCPListener))
	require.NoError(t, err)
	defer file.Close()
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0) // Starting a process calls Fd.
	require.NoError(t, err)
	assert.NotZero(t, flags&unix.O_NONBLOCK)
}
