package cmdline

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

// Usagef returns an error for which Main exits with status 2.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Flags is a set of flags that may come before, between and after the addresses.
type Flags struct {
	*flag.FlagSet
	command    Command
	invocation []string
	listed     ProviderList
}

// NewFlags returns an empty set for c. The invocation is the program's name,
// followed by the arguments that select c.
func NewFlags(c Command, invocation ...string) *Flags {
	flags := flag.NewFlagSet(c.Name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return &Flags{FlagSet: flags, command: c, invocation: invocation}
}

// ParseArgs returns the addresses in args, of which there may be up to most.
// After printing help, it returns flag.ErrHelp.
func (f *Flags) ParseArgs(args []string, most int) ([]string, error) {
	var addresses []string
	for {
		if err := f.Parse(args); errors.Is(err, flag.ErrHelp) {
			if err := Output(f.help()); err != nil {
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
			return nil, Usagef("unexpected argument %q", f.Arg(0))
		}
		addresses, args = append(addresses, f.Arg(0)), f.Args()[1:]
	}
}

// only rejects every flag that was given, other than those named.
func (f *Flags) only(why string, names ...string) (err error) {
	f.Visit(func(given *flag.Flag) {
		if !slices.Contains(names, given.Name) {
			err = Usagef("--%s has no effect %s", given.Name, why)
		}
	})
	return err
}

func (f *Flags) help() string {
	var b strings.Builder
	for i, synopsis := range f.command.Synopses {
		lead := "Usage:"
		if i > 0 {
			lead = ""
		}
		fmt.Fprintf(&b, "%-6s %s %s\n", lead, strings.Join(f.invocation, " "), synopsis)
	}
	fmt.Fprintf(&b, "\n%s\n", f.command.Help)
	heading := "\nFlags:\n"
	f.VisitAll(func(each *flag.Flag) {
		value, usage := flag.UnquoteUsage(each)
		if usage == "" { // Only the program itself passes such a flag.
			return
		}
		if each.DefValue != "" && each.DefValue != "false" {
			usage += " (default " + each.DefValue + ")"
		}
		fmt.Fprintf(&b, "%s  %-22s%s\n", heading, "--"+each.Name+" "+strings.ToUpper(value), usage)
		heading = ""
	})
	return b.String()
}

// CheckAddresses turns a malformed address into a usage error.
func CheckAddresses(addresses ...string) error {
	for _, address := range addresses {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return Usagef("bad address %q: write HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000", address)
		}
	}
	return nil
}

// NonNegativeDuration defines a flag for a time that cannot be negative.
func (f *Flags) NonNegativeDuration(name string, value time.Duration, usage string) *time.Duration {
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

// Size defines a flag for a number of bytes, which may have a unit.
func (f *Flags) Size(name string, value int, usage string) *int {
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
