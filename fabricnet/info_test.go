//go:build unix

package main

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var v T
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}

func TestInfoAgreesWithADial(t *testing.T) {
	t.Parallel()
	client, _ := testenv.Pair(t)
	s := decode[survey](t, cli(t, "info", client.RemoteAddr().String(), "--json").succeeds())
	require.NotNil(t, s.Route)
	assert.Equal(t, client.Info().Provider, s.Route.Provider)
	assert.Equal(t, client.Info().Device, s.Route.Device)

	var names []string
	for _, p := range s.Providers {
		names = append(names, p.Name)
		assert.Equal(t, p.Usable, p.Reason == "", "%+v", p)
	}
	assert.Subset(t, names, provider.Names())
	assert.Contains(t, names, "kernel")
}

func TestInfoCanDialToSeeWhatTheServerTakes(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	args := []string{"info", "--providers", "shm,kernel", ln.Addr().String()}
	assert.Contains(t, cli(t, args...).succeeds(), "would first try shm")
	assert.Contains(t, cli(t, append(args, "--dial")...).succeeds(), "took kernel\n  not shm: no listener has shm on that port\n")
	assert.Contains(t, cli(t, "info", "--dial", "127.0.0.1").fails(2), "--dial needs HOST:PORT")
}

func TestInfoSaysWhyAProviderIsPassedOver(t *testing.T) {
	t.Parallel()
	stdout := cli(t, "info", "--providers", "verbs,kernel", "127.0.0.1").succeeds()
	assert.Regexp(t, `A dial to 127.0.0.1 would first try kernel\n  not verbs: \S.*\nOnly this host.s routes were read`, stdout)
	assert.Regexp(t, `\* kernel +usable`, stdout)
	assert.Regexp(t, `locked memory +\S.* \(ulimit -l\)`, stdout)
}

func TestInfoFailsWithoutAUsableProvider(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	stdout, stderr := cli(t, "info", "--providers", "tcp").env("FI_PROVIDER=udp").exits(1)
	assert.Regexp(t, `\* tcp +unusable: \S`, stdout)
	assert.Contains(t, stderr, "no listed provider is usable")
}

func TestInfoShowsTheRDMADevice(t *testing.T) {
	t.Parallel()
	if !testenv.OnVerbs() {
		t.Skip("needs verbs")
	}
	client, _ := testenv.Pair(t)
	device := client.Info().Device
	require.NotEmpty(t, device)
	stdout := cli(t, "info", testenv.Host()).succeeds()
	assert.Regexp(t, `RDMA device +`+device+` port \d+: ACTIVE, (InfiniBand|Ethernet, (RoCE v\d|iWARP)).* with MTU \d+`, stdout)
	assert.Regexp(t, `\n +`+device+`.* `+testenv.Host(), stdout)
	assert.Contains(t, stdout, "would first try "+testenv.Provider()+" ("+device+")")
}

func TestInfoNamesWhatKeepsVerbsFromWorking(t *testing.T) {
	t.Parallel()
	if !testenv.OnVerbs() {
		t.Skip("needs verbs")
	}
	if os.Geteuid() != 0 {
		testenv.Missing(t, "only root can hide the device files from a process")
	}
	// Each script runs in a mount namespace of its own, and ends by running the command.
	const hide = "mount -t tmpfs -o mode=0 none /dev/infiniband && "
	for want, script := range map[string]string{
		`/dev/infiniband/uverbs\d+ does not exist`:    hide + `"$@"`,
		`no permission for /dev/infiniband/uverbs\d+`: hide + `setpriv --bounding-set -dac_override,-dac_read_search "$@"`,
		`locked-memory limit .* of 64 KiB`:            `ulimit -l 64 && setpriv --bounding-set -ipc_lock "$@"`,
		`has no interface in this network namespace`:  `unshare -n sh -c 'mount -t sysfs none /sys && "$@"' sh "$@"`,
	} {
		info := cli(t, "info")
		spoiled := program(t, "unshare", append([]string{"-m", "sh", "-c", script, "sh"}, info.Args...)...)
		stdout, _ := spoiled.env(info.Env...).exits(1)
		assert.Regexp(t, `\* verbs +unusable: .*`+want, stdout)
	}
}

func TestInfoNamesWhatKeepsOneOfSeveralDevicesFromWorking(t *testing.T) {
	t.Parallel()
	if os.Getenv("RDMA_DRIVER") == "" {
		t.Skip("needs the RDMA devices of scripts/rdma-vm; make test-rdma runs this")
	}
	const script = `mount -t tmpfs none /mnt && touch /mnt/shut && chmod 0 /mnt/shut &&
		mount --bind /mnt/shut /dev/infiniband/uverbs0 && setpriv --bounding-set -dac_override,-dac_read_search "$@"`
	info := cli(t, "info")
	stdout := program(t, "unshare", append([]string{"-m", "sh", "-c", script, "sh"}, info.Args...)...).env(info.Env...).succeeds()
	assert.Regexp(t, `rdma0 port 1: .*\n +this process has no permission for /dev/infiniband/uverbs0.*\n.*rdma1 port 1: .*\n\n`, stdout)
}

// It is not parallel, so that no other test's process has the device open when it goes.
func TestInfoCheckAndBenchNameWhatKeepsTheChosenDeviceFromWorking(t *testing.T) {
	if os.Getenv("RDMA_DRIVER") == "" {
		t.Skip("needs the RDMA devices of scripts/rdma-vm; make test-rdma runs this")
	}
	shell := func(script string) { program(t, "sh", "-ec", script).succeeds() }
	shell(`ip link add name bare up type veth peer name bare-peer; ip link set bare-peer up
		rdma link add bare type $RDMA_DRIVER netdev bare`)
	defer shell("ip link delete bare")

	assert.Regexp(t, `\* verbs +usable\n +bare\n +only on link-local`, cli(t, "info", "--device", "bare").succeeds())

	shell("ip address flush dev bare")
	stdout, _ := cli(t, "info", "--device", "bare").exits(1)
	assert.Regexp(t, `\* verbs +unusable: bare port 1 has no IP address.*\n +rdma0 `, stdout)
	stdout, _ = cli(t, "check", "--device", "bare", "--providers", "verbs,kernel", "--size", "1").exits(1)
	assert.Regexp(t, `FAIL: only kernel was tested.*verbs: bare port 1 has no IP address`, stdout)
	stdout = cli(t, "bench", "--device", "bare", "--providers", "verbs,kernel", "--alone",
		"--run", "^http-1$", "--repeats", "1", "--duration", "1ms").succeeds()
	assert.Contains(t, stdout, "passed over verbs: bare port 1 has no IP address")

	shell("ip link set bare down")
	stdout, _ = cli(t, "check", "--device", "bare").exits(1)
	assert.Regexp(t, `FAIL: no usable provider: verbs: .*bare port 1 is DOWN: .*choose from rdma0, rdma1`, stdout)
}

func TestInfoAsksForAnAddressWhereNoDeviceHasOne(t *testing.T) {
	t.Parallel()
	const hint = "give a device's interface an IP address"
	textFor := func(name string, devices ...device) string {
		return (&survey{Providers: []providerStatus{{Name: name, Usable: true, Devices: devices}}}).text()
	}
	bare, addressed := device{Name: "mlx5_0"}, device{"mlx5_1", []netip.Addr{netip.MustParseAddr("203.0.113.1")}}
	assert.Contains(t, textFor("verbs", bare), hint)
	assert.NotContains(t, textFor("verbs", bare, addressed), hint)
	assert.NotContains(t, textFor("shm", device{Name: "shm"}), hint)
}

func TestInfoShowsTheMemoryLimitAsItWasTyped(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	needProvider(t)
	for value, shown := range map[string]string{"1.5GiB": "1.5 GiB", "unlimited": "unlimited"} {
		assert.Contains(t, cli(t, "info").env("FABRICNET_MEMORY="+value).succeeds(), shown+" registered")
	}
}

func TestInfoSaysWhyMoreMayBePinnedThanUlimitAllows(t *testing.T) {
	t.Parallel()
	for want, s := range map[string]system{
		"8 MiB (ulimit -l)": {LockedMemory: 8 << 20, PinnedLimit: 7 << 20},
		"8 MiB (ulimit -l), which the capability IPC_LOCK lifts": {LockedMemory: 8 << 20, PinnedLimit: 1 << 30},
		"unlimited (ulimit -l)":                                  {LockedMemory: host.Unlimited, PinnedLimit: 1 << 30},
	} {
		assert.Contains(t, s.text(), want+"\n")
	}
}

func TestInfoNamesAMemoryLimitThatMakesNoSense(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const nonsense = "FABRICNET_MEMORY=4Gigs"
	stdout, stderr := cli(t, "info", "--providers", "verbs,kernel").env(nonsense).exits(1)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, `info: FABRICNET_MEMORY="4Gigs" is not a size`)
	cli(t, "info", "--providers", "kernel").env(nonsense).succeeds()
}
