//go:build linux

package drivers

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// start runs a server until the test ends, and returns the submatches of the first
// line of its output that says that it is ready.
func start(t *testing.T, cmd *exec.Cmd, ready string) []string {
	t.Helper()
	if cmd.Err != nil {
		testenv.Missing(t, "%v", cmd.Err)
	}
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT) // It may have ended.
		_ = cmd.Wait()
	})
	var said string
	for lines := bufio.NewScanner(output); lines.Scan(); said += lines.Text() + "\n" {
		if match := regexp.MustCompile(ready).FindStringSubmatch(lines.Text()); match != nil {
			go io.Copy(io.Discard, output) //nolint:errcheck // It ends with the server.
			return match
		}
	}
	t.Fatalf("%v has ended:\n%s", cmd, said)
	return nil
}

func freePort(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	_, port, _ := net.SplitHostPort(ln.Addr().String())
	return port
}

func startRedis(t *testing.T) (address string) { return runRedis(t, "--port") }

// startRedisWithTLS starts a server that takes nothing else.
func startRedisWithTLS(t *testing.T) (address string) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "redis.test"}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(file, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	return runRedis(t, "--tls-port", "--port", "0", "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
}

func runRedis(t *testing.T, portFlag string, args ...string) (address string) {
	port := freePort(t)
	args = append(args, portFlag, port, "--bind", "127.0.0.1", "--save", "", "--dir", t.TempDir())
	start(t, exec.Command("redis-server", args...), "Ready to accept")
	return net.JoinHostPort("127.0.0.1", port)
}

func startPostgres(t *testing.T) (address string) {
	// Debian keeps the server off the PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		testenv.Missing(t, "PostgreSQL's server is not installed")
	}
	dir, err := os.MkdirTemp("", "postgres") // That of t.TempDir is within one that only we can enter.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var user *syscall.Credential
	if os.Geteuid() == 0 { // It refuses to run as root.
		const nobody = 65534
		user = &syscall.Credential{Uid: nobody, Gid: nobody}
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(found[len(found)-1]), name), slices.Concat([]string{"-D", dir}, args)...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{"LC_ALL=C"}, &syscall.SysProcAttr{Credential: user}
		return cmd
	}
	out, err := command("initdb", "--auth=trust", "--username=test", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", out)
	port := freePort(t)
	start(t, command("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"), "ready to accept connections")
	return net.JoinHostPort("127.0.0.1", port)
}

var built = flag.String("command", "", "`path` of the fabricnet command, where building it is too slow")

func buildCommand(t *testing.T) string {
	if *built != "" {
		return *built
	}
	command := filepath.Join(t.TempDir(), "fabricnet")
	out, err := exec.Command("go", "-C", "../..", "build", "-o", command, "./fabricnet").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return command
}

// onEachProvider gives test the address at which a provider reaches the server.
func onEachProvider(t *testing.T, server string, test func(t *testing.T, provider, address string)) {
	command := buildCommand(t)
	providers := []string{"kernel", "tcp", "shm"}
	if testenv.OnVerbs() {
		providers = []string{"verbs"}
	}
	for _, provider := range providers {
		t.Run(provider, func(t *testing.T) {
			t.Setenv("FABRICNET_PROVIDERS", provider)
			address := server
			if provider != "kernel" {
				testenv.Fabric(t)
				address = start(t, exec.Command(command, "forward", "--from-fabric", testenv.Addr(), server), `listening on (\S+)`)[1]
			}
			test(t, provider, address)
		})
	}
}
