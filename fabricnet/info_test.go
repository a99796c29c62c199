//go:build unix

package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestInfoSaysWhyAProviderIsPassedOver(t *testing.T) {
	t.Parallel()
	stdout := cli(t, "info", "--providers", "verbs,kernel", "127.0.0.1").succeeds()
	assert.Regexp(t, `A dial to 127.0.0.1 takes kernel\n  not verbs: \S`, stdout)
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
	assert.Contains(t, stdout, "takes "+testenv.Provider()+" ("+device+")")
}

func TestInfoShowsTheMemoryLimitAsItWasTyped(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	needProvider(t)
	for value, shown := range map[string]string{"1.5GiB": "1.5 GiB", "unlimited": "unlimited"} {
		assert.Contains(t, cli(t, "info").env("FABRICNET_MEMORY="+value).succeeds(), shown+" registered")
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
