package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

// A pair holds the flags of a command that has a client and a server. With
// neither an address nor --listen, the server is a second process on this host.
type pair struct {
	flags     *flagSet
	providers *providerList
	listen    string
	second    bool   // this is that second process
	address   string // of the server to dial

	// unusable says why the second process cannot serve a provider. A dial finds only
	// that this one does not reach the address of the next.
	unusable map[string]string
}

func newPair(flags *flagSet) *pair {
	p := &pair{flags: flags, providers: flags.providers(), unusable: make(map[string]string)}
	flags.StringVar(&p.listen, "listen", "", "be the server, on this `address`")
	flags.BoolVar(&p.second, "second", false, "")
	return p
}

// parse reads the command line. A server takes only the flags named.
func (p *pair) parse(args []string, serverFlags ...string) error {
	addresses, err := p.flags.parse(args, 1)
	switch {
	case err != nil:
		return err
	case p.listen != "" && len(addresses) > 0:
		return usagef("give --listen or an address to dial, not both")
	case p.listen != "":
		addresses = []string{p.listen}
		if err := p.flags.only("on a server: give it to the client", append(serverFlags, "listen", "providers", "device", "second")...); err != nil {
			return err
		}
	case len(addresses) > 0:
		p.address = addresses[0]
	}
	return checkAddresses(addresses...)
}

// serve is the server's side. The second process tells the first its address,
// and ends with its standard input, so that it never outlives the first.
func (p *pair) serve(ctx context.Context, ln net.Listener, handle func(context.Context, net.Conn) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if p.second {
		fmt.Println(ln.Addr())
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
	} else {
		announce(ln)
	}
	return serve(ctx, ln, func(c net.Conn) error {
		if err := handle(ctx, c); !p.second { // The first process reports what went wrong.
			return err
		}
		return nil
	})
}

// withServer calls f with the server's address. If the user gave none, it
// runs a second process, with the extra arguments, for that long.
func (p *pair) withServer(ctx context.Context, f func(address string) error, extra ...string) error {
	if p.address != "" {
		return f(p.address)
	}
	host, err := p.localHost(ctx)
	if err != nil {
		return err
	}
	args := append([]string{p.flags.Name(), "--second", "--listen", net.JoinHostPort(host, "0")}, extra...)
	if len(*p.providers) > 0 {
		args = append(args, "--providers", p.providers.String())
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	cmd := self(ctx, args...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	// Cancel asks it to finish, and WaitDelay kills it if it does not.
	cmd.Cancel, cmd.WaitDelay = stdin.Close, 10*time.Second
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the second process: %w", err)
	}

	if address, failed := bufio.NewReader(stdout).ReadString('\n'); failed != nil {
		err = errors.New("the server could not listen: see 'fabricnet info'")
	} else {
		err = f(strings.TrimSpace(address))
	}
	stop()
	if exit := cmd.Wait(); err == nil && !errors.Is(exit, context.Canceled) && exit != nil {
		return fmt.Errorf("second process: %w", exit)
	}
	return err
}

// localHost returns where the second process listens. That is loopback, unless the
// best provider that this host has needs the address of a device.
func (p *pair) localHost(ctx context.Context) (string, error) {
	listed := p.providers.effective().Providers
	if addr := os.Getenv("RDMA_ADDR"); addr != "" && onVerbs(listed[0]) && p.providers.effective().Device == "" {
		return addr, nil
	}
	var reasons []string
	for _, name := range listed {
		host, err := selfHost(ctx, name)
		if err == nil {
			return host, nil
		}
		p.unusable[name] = err.Error()
		reasons = append(reasons, name+": "+err.Error())
	}
	return "", fmt.Errorf("no usable provider: %s", strings.Join(reasons, "; "))
}

// self returns a command that runs this program.
func self(ctx context.Context, args ...string) *exec.Cmd {
	path, err := os.Executable()
	cmd := exec.CommandContext(ctx, path, args...)
	if err != nil {
		cmd.Err = err
	}
	return cmd
}
