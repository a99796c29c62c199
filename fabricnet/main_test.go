//go:build unix

package main

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fabricnet/fabricnet/internal/provider"
)

func TestHelpAndVersion(t *testing.T) {
	skipIfShort(t)
	overview := cli(t, "--help").succeeds()
	for _, name := range []string{"info", "check", "bench", "cat", "forward"} {
		assert.Contains(t, overview, "  "+name+" ")
		help := cli(t, name, "--help").succeeds()
		assert.Contains(t, help, "Usage: fabricnet "+name)
		assert.Contains(t, help, "--providers LIST")
		assert.NotContains(t, help, "--second")
	}
	assert.Equal(t, cli(t, "cat", "-h").succeeds(), cli(t, "help", "cat").succeeds())
	assert.Regexp(t, `^fabricnet \S+ go.* `+runtime.GOOS+"/", cli(t, "--version").succeeds())
}

func TestUsageErrors(t *testing.T) {
	skipIfShort(t)
	for line, want := range map[string]string{
		"":                                  "missing command",
		"dance":                             `unknown command "dance"`,
		"help dance":                        `unknown command "dance"`,
		"info --bogus":                      "not defined: -bogus",
		"info 127.0.0.1 again":              `unexpected argument "again"`,
		"info 127.0.0.1:99999":              "bad address",
		"info --providers warp":             `unknown provider "warp": choose from`,
		"info --providers ,":                "name a provider",
		"cat":                               "either --listen or an address",
		"cat 7000":                          "write HOST:PORT",
		"cat 127.0.0.1:0 --timeout -1s":     "want a time",
		"cat --listen 127.0.0.1:0 [::1]:0":  "either --listen or an address",
		"forward 127.0.0.1:0 127.0.0.1:0":   "either --to-fabric or --from-fabric",
		"forward --to-fabric 127.0.0.1:0":   "the one to forward to",
		"check --size 0":                    "--size must be",
		"check --size 4Gigs":                "want a size",
		"check --listen 127.0.0.1:0 [::1]:": "not both",
		"bench --run (":                     "missing closing )",
		"bench --run nothing":               "matches no workload",
		"bench --repeats 0":                 "--repeats must be",
		"bench --duration 0s":               "--duration must be",
		"bench --alone --unix":              "nothing to compare with",
		"bench --svg x.svg --run http":      "nothing to plot",
		"bench --listen 127.0.0.1:0 --json": "--json has no effect on a server",
	} {
		t.Run(line, func(t *testing.T) {
			stdout, stderr := cli(t, strings.Fields(line)...).exits(2)
			assert.Empty(t, stdout)
			assert.Contains(t, stderr, want)
			assert.Contains(t, stderr, "--help' for usage")
		})
	}
}

func TestBadProvidersInTheEnvironmentAreNamed(t *testing.T) {
	skipIfShort(t)
	_, stderr := cli(t, "info").env(provider.ListEnv + "=warp").exits(1)
	assert.Contains(t, stderr, `unknown provider "warp" in `+provider.ListEnv)
	cli(t, "info", "--providers", " Kernel ").env(provider.ListEnv + "=warp").succeeds()
}
