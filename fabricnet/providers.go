package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/fabricnet/fabricnet"
)

const providersEnv, deviceEnv = "FABRICNET_PROVIDERS", "FABRICNET_DEVICE"

// providerList is the value of --providers. Empty leaves the choice to the library.
type providerList []string

func (f *flagSet) providers() *providerList {
	f.Var(&f.listed, "providers", "`list` of providers, best first (default $"+providersEnv+", or verbs,kernel)")
	// The variable also reaches the processes that check and bench start.
	f.Func("device", "`name` of the only RDMA device to use (default $"+deviceEnv+", or any)", func(name string) error {
		return os.Setenv(deviceEnv, name)
	})
	return &f.listed
}

func (l *providerList) String() string { return strings.Join(*l, ",") }

func (l *providerList) Set(value string) error {
	if strings.Trim(value, ", \t") == "" {
		return errors.New("name a provider: 'fabricnet info' lists them")
	}
	*l = providerList{value}
	// A mistake in the environment is not the flag's. It is reported after all flags.
	const origin = " in Config.Providers"
	if err := l.validate(); err != nil && strings.Contains(err.Error(), origin) {
		return errors.New(strings.Replace(err.Error(), origin, "", 1))
	}
	return nil
}

func (l *providerList) config() fabricnet.Config {
	return fabricnet.Config{Providers: *l, Logger: slog.Default()}
}

// validate has the library judge the list and the environment.
func (l *providerList) validate() error {
	_, err := (&fabricnet.Config{Providers: *l}).Effective()
	return err
}

// effective returns the settings that the library will use, which validate has accepted.
func (l *providerList) effective() fabricnet.Config {
	cfg, _ := (&fabricnet.Config{Providers: *l}).Effective()
	return cfg
}
