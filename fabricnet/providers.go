package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// providerList is the value of --providers. Empty leaves the choice to the library.
type providerList []string

func (f *flagSet) providers() *providerList {
	f.Var(&f.listed, "providers", "`list` of providers, best first (default $"+provider.ListEnv+", or "+provider.DefaultList+")")
	// The variable also reaches the processes that check and bench start.
	f.Func("device", "`name` of the only RDMA device to use (default $"+provider.DeviceEnv+", or any)", func(name string) error {
		return os.Setenv(provider.DeviceEnv, name)
	})
	return &f.listed
}

func (l *providerList) String() string { return strings.Join(*l, ",") }

func (l *providerList) Set(value string) error {
	if *l = provider.SplitList(value); len(*l) == 0 {
		return errors.New("name a provider: 'fabricnet info' lists them")
	}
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

// validate has the library judge the list and the environment. A dial that is
// already cancelled gets that far and no further.
func (l *providerList) validate() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := (&fabricnet.Dialer{Config: l.config()}).DialContext(ctx, "tcp", "127.0.0.1:0")
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return errors.Unwrap(err)
}

// effective returns the list that the library will use.
func (l *providerList) effective() []string {
	names, _ := provider.Select(*l)
	return names
}
