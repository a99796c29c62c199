package fabricnet

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// Config holds the options that dialers and listeners share.
// A zero field means the default, and a negative duration means off.
type Config struct {
	// Providers lists the providers to use, best first. Nothing outside the
	// list is ever used. Empty means the comma-separated list in the
	// environment variable FABRICNET_PROVIDERS, or else shm, verbs and kernel.
	// For a listener, this field may name only one provider that takes the TCP port.
	Providers []string

	// Device names the only adapter to use, such as mlx5_0. Providers that have no
	// adapters ignore it. Empty means the environment variable FABRICNET_DEVICE, or
	// else whichever adapter the address leads to. [Providers] lists the names.
	Device string

	// KeepAlive is the interval between probes on a silent connection.
	// After nine unanswered probes its calls fail with ETIMEDOUT.
	// The default is 15 seconds, as in package net.
	KeepAlive time.Duration

	// Spin is the longest that a blocked call polls a fabric before it sleeps. It lets other
	// goroutines and threads run meanwhile. Calls poll only while their waits hardly ever last that
	// long, and take a third of it on average, or a sixth on shm. Zero means the environment
	// variable FABRICNET_SPIN, such as 1ms or off, or else 200 microseconds.
	Spin time.Duration

	// ReadBuffer is the most unread bytes that a connection holds. The least setting
	// is 384 KiB. The default is 5 MiB, with which 4 MiB can always be written to a
	// peer that is not reading. Only bytes that wait take memory: see [SetMemoryLimit].
	//
	// On the provider kernel, this and WriteBuffer set the socket's buffers. Linux
	// then stops tuning them, and caps them at net.core.rmem_max and wmem_max.
	ReadBuffer int

	// WriteBuffer is the most bytes that Write copies ahead while the fabric is busy.
	// Write returns only once those have left too. The default is 256 KiB.
	WriteBuffer int

	// Exclusive gives each connection a fabric endpoint of its own, where those
	// to one listener would share a few. Either end can ask for that, and so does
	// the environment variable FABRICNET_EXCLUSIVE=1.
	Exclusive bool

	// Logger receives connection-level events. Nil means silence.
	Logger *slog.Logger
}

const exclusiveEnv, spinEnv = "FABRICNET_EXCLUSIVE", "FABRICNET_SPIN"

// Effective returns c as dials and listeners use it: with what the environment adds, and with
// the providers in force. It fails as they would if any of that makes no sense.
func (c *Config) Effective() (Config, error) {
	s, err := c.settle(host.Default())
	return s.Config, err
}

// settings is a Config that has been checked, with the providers that it selects on a host.
type settings struct {
	Config
	providers []transport.Provider
	ownList   bool // The program has listed the providers, and not the environment.
}

func (c *Config) settle(h *host.Host) (s settings, err error) {
	s.Config = *c
	s.Device = provider.SelectDevice(c.Device)
	switch value := os.Getenv(exclusiveEnv); strings.ToLower(strings.TrimSpace(value)) {
	case "", "0", "false", "no", "off":
	case "1", "true", "yes", "on":
		s.Exclusive = true
	default:
		return s, fmt.Errorf("%s is %q: set it to 1 or 0", exclusiveEnv, value)
	}
	if s.Spin == 0 {
		if s.Spin, err = spinFromEnv(); err != nil {
			return s, err
		}
	}
	origin := provider.ListEnv
	if s.Providers, s.ownList = provider.Select(c.Providers); s.ownList {
		origin = "Config.Providers"
	}
	s.providers, err = h.Select(s.Providers, s.Device, origin)
	return s, err
}

// spinFromEnv returns a Config.Spin.
func spinFromEnv() (time.Duration, error) {
	value := os.Getenv(spinEnv)
	text := strings.ToLower(strings.Join(strings.Fields(value), ""))
	spin, err := time.ParseDuration(text)
	switch {
	case text == "":
		return 0, nil
	case err == nil && spin > 0:
		return spin, nil
	case err == nil, text == "off", text == "no", text == "false":
		return -1, nil
	}
	return 0, fmt.Errorf("%s is %q: set it to a time with its unit, such as 200us, or to off", spinEnv, value)
}

func (s *settings) options(network string, control transport.Control) transport.Options {
	return transport.Options{
		Network: network, KeepAlive: s.KeepAlive, Spin: s.Spin,
		ReadBuffer: s.ReadBuffer, WriteBuffer: s.WriteBuffer, Exclusive: s.Exclusive, Logger: s.Logger, Control: control,
	}
}

func withoutContext(control func(network, address string, c syscall.RawConn) error) transport.Control {
	if control == nil {
		return nil
	}
	return func(_ context.Context, network, address string, c syscall.RawConn) error {
		return control(network, address, c)
	}
}
