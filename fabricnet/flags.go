package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A flagSet takes flags before, between and after the addresses.
type flagSet struct {
	*flag.FlagSet
	command command
	listed  providerList
}

func newFlagSet(c command) *flagSet {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return &flagSet{FlagSet: flags, command: c}
}

// parse returns the addresses in args, of which there may be up to most.
// After printing help, it returns flag.ErrHelp.
func (f *flagSet) parse(args []string, most int) ([]string, error) {
	var addresses []string
	for {
		if err := f.Parse(args); errors.Is(err, flag.ErrHelp) {
			if err := output(f.help()); err != nil {
				return nil, err
			}
			return nil, err
		} else if err != nil {
			return nil, usageError{err}
		}
		if f.NArg() == 0 {
			return addresses, f.listed.validate() // The list may come from the environment.
		}
		if len(addresses) == most {
			return nil, usagef("unexpected argument %q", f.Arg(0))
		}
		addresses, args = append(addresses, f.Arg(0)), f.Args()[1:]
	}
}

// only rejects every flag that was given, other than those named.
func (f *flagSet) only(why string, names ...string) (err error) {
	f.Visit(func(given *flag.Flag) {
		if !slices.Contains(names, given.Name) {
			err = usagef("--%s has no effect %s", given.Name, why)
		}
	})
	return err
}

func (f *flagSet) help() string {
	var b strings.Builder
	for i, synopsis := range f.command.synopses {
		lead := "Usage:"
		if i > 0 {
			lead = ""
		}
		fmt.Fprintf(&b, "%-6s fabricnet %s %s\n", lead, f.command.name, synopsis)
	}
	fmt.Fprintf(&b, "\n%s\n\nFlags:\n", f.command.help)
	f.VisitAll(func(each *flag.Flag) {
		value, usage := flag.UnquoteUsage(each)
		if usage == "" { // only for fabricnet itself
			return
		}
		if each.DefValue != "" && each.DefValue != "false" {
			usage += " (default " + each.DefValue + ")"
		}
		fmt.Fprintf(&b, "  %-22s%s\n", "--"+each.Name+" "+strings.ToUpper(value), usage)
	})
	return b.String()
}

// checkAddresses turns a malformed address into a usage error.
func checkAddresses(addresses ...string) error {
	for _, address := range addresses {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return usagef("bad address %q: write HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000", address)
		}
	}
	return nil
}

// duration defines a flag for a time that cannot be negative.
func (f *flagSet) duration(name string, value time.Duration, usage string) *time.Duration {
	f.Func(name, fmt.Sprintf("%s (default %v)", usage, value), func(s string) (err error) {
		if value, err = time.ParseDuration(s); err != nil || value < 0 {
			return errors.New("want a time such as 500ms or 30s")
		}
		return nil
	})
	return &value
}

// sizePattern matches a decimal number and its unit, in upper case. K, KB and KiB all mean 1024.
var sizePattern = regexp.MustCompile(`^([0-9.]+(?:E\+?[0-9]+)?) *(?:([KMGT])I?)?B?$`)

// size defines a flag for a number of bytes, which may have a unit.
func (f *flagSet) size(name string, value int, usage string) *int {
	f.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(s string) error {
		if parts := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(s))); parts != nil {
			n, err := strconv.ParseFloat(parts[1], 64)
			if n = math.Ldexp(n, 10*strings.Index(" KMGT", parts[2])); err == nil && n < math.MaxInt {
				value = int(n)
				return nil
			}
		}
		return errors.New("want a size such as 4096, 64KiB or 1.5MiB")
	})
	return &value
}
