package overlay

import (
	"errors"
	"slices"
	"strings"
)

const (
	// valueFlags are the flags of the go command whose value may be the next argument.
	valueFlags = "C asmflags bench benchtime blockprofile blockprofilerate buildmode compiler count covermode coverpkg coverprofile cpu " +
		"cpuprofile exec fuzz fuzzminimizetime fuzztime gccgoflags gcflags installsuffix ldflags list memprofile memprofilerate mod modfile " +
		"mutexprofile mutexprofilefraction o outputdir overlay p parallel pgo pkgdir run shuffle skip tags timeout toolexec trace vet"
	// selectingFlags are those that decide which files a package has.
	selectingFlags = "asan mod modfile msan race tags"
)

// An invocation is a command line of the go command, taken apart.
type invocation struct {
	verb     string
	dir      string   // from -C
	rest     []string // all arguments but those two
	selects  []string // the selectingFlags among them
	packages []string
}

// checkFlag refuses the one with which the program would silently keep to TCP.
func checkFlag(flag string) error {
	if name, _, _ := strings.Cut(strings.TrimLeft(flag, "-"), "="); name == "overlay" {
		return errors.New("-overlay is taken, since that is how package net is changed")
	}
	return nil
}

func parseArgs(verb string, args []string) (invocation, error) {
	v := invocation{verb: verb, rest: args}
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			v.packages = append(v.packages, args[i])
			// The arguments of a program that is run follow its package, or its last file.
			if moreFiles := strings.HasSuffix(args[i], ".go") && i+1 < len(args) && strings.HasSuffix(args[i+1], ".go"); verb == "run" && !moreFiles {
				break
			}
			continue
		}
		if err := checkFlag(args[i]); err != nil {
			return v, err
		}
		first := i
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !hasValue && i+1 < len(args) && slices.Contains(strings.Fields(valueFlags), strings.TrimPrefix(name, "test.")) {
			i++
			value = args[i]
		}
		switch {
		case name == "args":
			return v, nil
		case name == "C" && first == 0:
			v.dir, v.rest = value, args[i+1:]
		case slices.Contains(strings.Fields(selectingFlags), name):
			v.selects = append(v.selects, args[first:i+1]...)
		}
	}
	return v, nil
}

// patterns returns the packages without their versions.
func (v invocation) patterns() (patterns []string) {
	for _, p := range v.packages {
		path, _, _ := strings.Cut(p, "@")
		patterns = append(patterns, path)
	}
	return patterns
}

// hasVersion reports whether the packages are to be built outside the current module.
func (v invocation) hasVersion() bool {
	return (v.verb == "install" || v.verb == "run") && len(v.packages) > 0 && strings.Contains(v.packages[0], "@")
}
