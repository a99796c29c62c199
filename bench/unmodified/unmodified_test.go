// Package unmodified runs etcd and NATS as "fabricnet go" builds them. Its test has to be built in
// the same way, since that is their client. The Makefile's target test-unmodified does all that.
package unmodified

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

var (
	bin      = flag.String("bin", "../../build/unmodified", "the directory that has the servers, in plain/ and fabric/")
	host     = flag.String("host", "127.0.0.1", "the address to listen on")
	provider = flag.String("provider", "shm", "the provider that has to carry the bytes")
)

// patience only turns a hang into a failure.
const patience = 5 * time.Minute

// A service is the servers of one program.
type service struct {
	t     testing.TB
	build string // plain or fabric
	pids  []int
	pages []string
}

// A call is one operation, which checks its answer.
type call func(ctx context.Context, caller int, value []byte) error

func freeAddress(t testing.TB, host string) string {
	ln, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	defer ln.Close()
	return ln.Addr().String()
}

func (s *service) start(program string, args ...string) {
	var output bytes.Buffer
	cmd, page := exec.Command(filepath.Join(*bin, s.build, program), args...), freeAddress(s.t, "127.0.0.1")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "FABRICNET_DEBUG="+page), &output, &output
	require.NoError(s.t, cmd.Start())
	s.pids, s.pages = append(s.pids, cmd.Process.Pid), append(s.pages, page)
	s.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // It has nothing worth keeping.
		if s.t.Failed() {
			s.t.Logf("%s", output.Bytes()[max(output.Len()-4096, 0):])
		}
	})
}

// startEtcd starts three members. They do without fsync, which would hide the network.
func startEtcd(s *service) call {
	var clients, peers, cluster []string
	for i := range 3 {
		clients, peers = append(clients, "http://"+freeAddress(s.t, *host)), append(peers, "http://"+freeAddress(s.t, *host))
		cluster = append(cluster, fmt.Sprint(i, "=", peers[i]))
	}
	for i := range cluster {
		s.start("etcd", "--name", fmt.Sprint(i), "--data-dir", s.t.TempDir(), "--unsafe-no-fsync", "--log-level", "warn",
			"--listen-client-urls", clients[i], "--advertise-client-urls", clients[i],
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i], "--initial-cluster", strings.Join(cluster, ","))
	}
	client, err := etcd.New(etcd.Config{Endpoints: clients, Logger: zap.NewNop()})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	return func(ctx context.Context, caller int, value []byte) error {
		key := fmt.Sprint("key", caller)
		if _, err := client.Put(ctx, key, string(value)); err != nil {
			return err
		}
		got, err := client.Get(ctx, key) // Another member answers.
		if err == nil && (len(got.Kvs) != 1 || !bytes.Equal(got.Kvs[0].Value, value)) {
			err = errors.New("etcd has another value")
		}
		return err
	}
}

// startNATS starts a server, and a subscriber that echoes requests.
func startNATS(s *service) call {
	address := freeAddress(s.t, *host)
	_, port, _ := net.SplitHostPort(address)
	s.start("nats-server", "--addr", *host, "--port", port)
	connect := func() (c *nats.Conn) {
		require.Eventually(s.t, func() bool {
			c, _ = nats.Connect(address, nats.Timeout(patience))
			return c != nil
		}, patience, 50*time.Millisecond)
		s.t.Cleanup(c.Close)
		return c
	}
	echo, client := connect(), connect()
	_, err := echo.Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(m.Data) }) // The caller would time out.
	require.NoError(s.t, errors.Join(err, echo.Flush()))
	return func(ctx context.Context, _ int, value []byte) error {
		answer, err := client.RequestWithContext(ctx, "echo", value)
		if err == nil && !bytes.Equal(answer.Data, value) {
			err = errors.New("NATS has echoed another value")
		}
		return err
	}
}

var programs = []struct {
	name  string
	start func(*service) call
}{{"etcd", startEtcd}, {"NATS", startNATS}}

// run starts a program's servers, and waits until they answer.
func run(t testing.TB, start func(*service) call, build string) (*service, call) {
	t.Setenv("FABRICNET_PROVIDERS", map[string]string{"plain": "kernel", "fabric": *provider + ",kernel"}[build])
	s := &service{t: t, build: build}
	do := start(s)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		return do(ctx, 0, []byte("ready")) == nil
	}, patience, 50*time.Millisecond)
	return s, do
}

// load makes so many calls from each caller.
func load(t testing.TB, do call, callers, calls, size int) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var running sync.WaitGroup
	errs := make([]error, callers)
	for caller := range callers {
		running.Go(func() {
			for i := 0; i < calls && errs[caller] == nil; i++ {
				errs[caller] = do(ctx, caller, bytes.Repeat(fmt.Appendf(nil, "%4d%12d", caller, i), size/16))
			}
		})
	}
	running.Wait()
	require.NoError(t, errors.Join(errs...))
}

// bytesBy returns what one server has read and written, by provider.
func bytesBy(t testing.TB, page string) map[string]int64 {
	response, err := http.Get("http://" + page + "?format=json")
	require.NoError(t, err)
	defer response.Body.Close()
	var report struct {
		Metrics struct {
			Providers map[string]struct{ BytesRead, BytesWritten int64 }
		}
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&report))
	sums := map[string]int64{}
	for name, m := range report.Metrics.Providers {
		sums[name] = m.BytesRead + m.BytesWritten
	}
	return sums
}

// tcpSegments returns what the host's kernel has sent, which is a witness beside the library's own counts.
func tcpSegments(t testing.TB) (sent int) {
	text, err := os.ReadFile("/proc/net/snmp")
	require.NoError(t, err)
	lines := strings.Split(string(text), "\nTcp:")
	_, err = fmt.Sscan(strings.Fields(lines[2])[slices.Index(strings.Fields(lines[1]), "OutSegs")], &sent)
	require.NoError(t, err)
	return sent
}

func TestBytesAreOffTCP(t *testing.T) {
	const callers, calls, size = 2, 200, 4096
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			s, do := run(t, p.start, "fabric")
			before := tcpSegments(t)
			load(t, do, callers, calls, size)
			segments := tcpSegments(t) - before
			t.Logf("%d TCP segments for %d calls", segments, callers*calls)
			if *provider == "shm" { // An emulated guest is so slow that it spills.
				require.Less(t, segments, callers*calls/4)
			}
			for _, page := range s.pages {
				sums := bytesBy(t, page)
				t.Log(sums)
				require.Greater(t, sums[*provider], max(int64(callers*calls*size), 4*sums["kernel"]))
			}
		})
	}
}
