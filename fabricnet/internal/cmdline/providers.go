package cmdline

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/fabricnet/fabricnet"
)

// ProvidersEnv is the variable that --providers overrides.
const ProvidersEnv = "FABRICNET_PROVIDERS"

const deviceEnv = "FABRICNET_DEVICE"

// ProviderList is the value of --providers. Empty leaves the choice to the library.
type ProviderList []string

// Providers defines --providers and --device.
func (f *Flags) Providers() *ProviderList {
	f.Var(&f.listed, "providers", "`list` of providers, best first (default $"+ProvidersEnv+", or shm,verbs,kernel)")
	// The variable also reaches the processes that check and bench start.
	f.Func("device", "`name` of the only RDMA device to use (default $"+deviceEnv+", or any)", func(name string) error {
		return os.Setenv(deviceEnv, name)
	})
	return &f.listed
}

func (l *ProviderList) String() string { return strings.Join(*l, ",") }

func (l *ProviderList) Set(value string) error {
	if strings.Trim(value, ", \t") == "" {
		return errors.New("name a provider: 'fabricnet info' lists them")
	}
	*l = ProviderList{value}
	// A mistake in the environment is not the flag's, and is reported after all flags.
	const origin = " in Config.Providers"
	if err := l.validate(); err != nil && strings.Contains(err.Error(), origin) {
		return errors.New(strings.Replace(err.Error(), origin, "", 1))
	}
	return nil
}

// Config returns the settings for a dialer or a listener.
func (l *ProviderList) Config() fabricnet.Config {
	return fabricnet.Config{Providers: *l, Logger: slog.Default()}
}

// validate has the library judge the list and the environment.
func (l *ProviderList) validate() error {
	_, err := (&fabricnet.Config{Providers: *l}).Effective()
	return err
}

// Effective returns the settings that the library will use, which validate has accepted.
func (l *ProviderList) Effective() fabricnet.Config {
	cfg, _ := (&fabricnet.Config{Providers: *l}).Effective()
	return cfg
}
