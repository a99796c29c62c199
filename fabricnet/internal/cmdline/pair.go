package cmdline

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// A Pair holds the flags of a command that has a client and a server. With
// neither an address nor --listen, the server is a second process on this host.
type Pair struct {
	Providers *ProviderList
	Listen    string // is set if this process is the server
	Address   string // is set if the user named a server to dial

	// Unusable says why the second process cannot serve a provider. A dial finds only
	// that this one does not reach the address of the next.
	Unusable map[string]string

	flags  *Flags
	second bool // is set in the second process
}

// NewPair defines --listen, --providers and --device.
func NewPair(flags *Flags) *Pair {
	p := &Pair{flags: flags, Providers: flags.Providers(), Unusable: make(map[string]string)}
	flags.StringVar(&p.Listen, "listen", "", "be the server, on this `address`")
	flags.BoolVar(&p.second, "second", false, "")
	return p
}

// ParseArgs reads the command line. A server takes only the flags named.
func (p *Pair) ParseArgs(args []string, serverFlags ...string) error {
	addresses, err := p.flags.ParseArgs(args, 1)
	switch {
	case err != nil:
		return err
	case p.Listen != "" && len(addresses) > 0:
		return Usagef("give --listen or an address to dial, not both")
	case p.Listen != "":
		addresses = []string{p.Listen}
		if err := p.flags.only("on a server: give it to the client", append(serverFlags, "listen", "providers", "device", "second")...); err != nil {
			return err
		}
	case len(addresses) > 0:
		p.Address = addresses[0]
	}
	return CheckAddresses(addresses...)
}

// Serve is the server's side. The second process tells the first its address,
// and ends with its standard input, so that it never outlives the first.
func (p *Pair) Serve(ctx context.Context, ln net.Listener, handle func(context.Context, net.Conn) error) error {
	if p.second {
		fmt.Println(ln.Addr())
		ctx = UntilParentEnds(ctx)
	} else {
		Announce(ln)
	}
	return Serve(ctx, ln, func(c net.Conn) error {
		if err := handle(ctx, c); !p.second { // The first process reports what went wrong.
			return err
		}
		return nil
	})
}

// WithServer calls f with the server's address. If the user gave none, WithServer
// runs a second process, with the extra arguments, for that long.
func (p *Pair) WithServer(ctx context.Context, f func(address string) error, extra ...string) error {
	if p.Address != "" {
		return f(p.Address)
	}
	host, err := p.localHost(ctx)
	if err != nil {
		return err
	}
	args := slices.Concat(p.flags.invocation[1:], []string{"--second", "--listen", net.JoinHostPort(host, "0")}, extra)
	if len(*p.Providers) > 0 {
		args = append(args, "--providers", p.Providers.String())
	}
	address, stop, err := StartChild(ctx, Self(context.WithoutCancel(ctx), args...))
	if errors.Is(err, ErrSilentChild) {
		return errors.New("the server could not listen: see 'fabricnet info'")
	} else if err != nil {
		return fmt.Errorf("start the second process: %w", err)
	}
	err = f(address)
	if exit := stop(); err == nil && exit != nil {
		return fmt.Errorf("second process: %w", exit)
	}
	return err
}

// localHost returns where the second process listens. That is loopback, unless the
// best provider that this host has needs the address of a device.
func (p *Pair) localHost(ctx context.Context) (string, error) {
	listed := p.Providers.Effective().Providers
	if addr := os.Getenv("RDMA_ADDR"); addr != "" && OnVerbs(listed[0]) && p.Providers.Effective().Device == "" {
		return addr, nil
	}
	var reasons []string
	for _, name := range listed {
		host, err := selfHost(ctx, name)
		if err == nil {
			return host, nil
		}
		p.Unusable[name] = err.Error()
		reasons = append(reasons, name+": "+err.Error())
	}
	return "", fmt.Errorf("no usable provider: %s", strings.Join(reasons, "; "))
}
