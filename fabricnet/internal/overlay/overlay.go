// Package overlay runs the go command so that package net's TCP goes through fabricnet.
//
// It changes no file of the program or the toolchain. An overlay gives package net its hooks, and has each main
// package or test import what sets them. That lies in a mirror of GOROOT, with a copy of the library.
package overlay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"go/version"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// leastGo is the release that the library needs.
const leastGo = "go1.26"

// A build is one run of the go command, as it is prepared.
type build struct {
	invocation
	temp string
	// lister asks about packages, in a module that has them.
	lister goCommand
	env    struct{ GOROOT, GOMODCACHE, GOVERSION, GOOS, GOFLAGS string }

	runner goCommand
	goroot string            // the mirror
	files  map[string][]byte // that take the place of others, by their real paths
}

// A pkg is what "go list" says.
type pkg struct {
	Dir, ImportPath, Name                              string
	GoFiles, CgoFiles, TestGoFiles, XTestGoFiles, Deps []string
	TestImports, XTestImports                          []string
	Module                                             struct{ Dir string }
}

func (p pkg) importsLibrary() bool {
	return slices.Contains(slices.Concat(p.Deps, p.TestImports, p.XTestImports), module)
}

// Run runs "go verb args", where the verb is build, install, run or test. If that fails, the error is an [*exec.ExitError].
func Run(ctx context.Context, verb string, args []string) error {
	v, err := parseArgs(verb, args)
	if err != nil {
		return err
	}
	b := build{invocation: v, lister: goCommand{dir: v.dir}}
	if b.temp, err = os.MkdirTemp("", "fabricnet-go"); err != nil {
		return err
	}
	defer os.RemoveAll(b.temp) //nolint:errcheck // What is left does no harm.
	for _, step := range []func(context.Context) error{b.findToolchain, b.mirrorToolchain, b.changeNet, b.importHook, b.importHookForCover} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	overlay, err := b.writeOverlay()
	if err != nil {
		return err
	}
	return b.runner.run(append([]string{verb, "-overlay", overlay}, v.rest...)...)
}

// findToolchain asks where the go command would switch to.
func (b *build) findToolchain(ctx context.Context) error {
	if b.hasVersion() {
		b.lister = goCommand{dir: b.temp, env: []string{"GOWORK=off", "GOFLAGS=" + os.Getenv("GOFLAGS") + " -mod=mod"}}
		for _, args := range [][]string{{"mod", "init", "lister"}, append([]string{"get"}, b.packages...)} {
			if _, err := b.lister.output(ctx, args...); err != nil {
				return err
			}
		}
	}
	out, err := b.lister.output(ctx, "env", "-json", "GOROOT", "GOMODCACHE", "GOVERSION", "GOOS", "GOFLAGS")
	if err == nil {
		err = json.Unmarshal(out, &b.env)
	}
	switch release, _, _ := strings.Cut(strings.TrimPrefix(b.env.GOVERSION, "devel "), " "); {
	case err != nil:
		return err
	case b.env.GOOS != "linux":
		return fmt.Errorf("GOOS is %s, and only Linux has fabrics: build with the go command itself", b.env.GOOS)
	case version.Compare(version.Lang(release), leastGo) < 0:
		return fmt.Errorf("the toolchain is %s, and fabricnet needs %s or later: install that, or name it in GOTOOLCHAIN", b.env.GOVERSION, leastGo)
	}
	for flag := range strings.FieldsSeq(b.env.GOFLAGS) {
		err = errors.Join(err, checkFlag(flag))
	}
	return err
}

func (b *build) notUnderstood(why error) error {
	return fmt.Errorf("the toolchain %s in %s is not understood: %w; use a later fabricnet, or name another toolchain in GOTOOLCHAIN", b.env.GOVERSION, b.env.GOROOT, why)
}

// mirrorToolchain adds the library to the standard one. Its only dependency is a package that the toolchain has for itself.
func (b *build) mirrorToolchain(ctx context.Context) error {
	source, err := findLibrary(ctx)
	if err != nil {
		return err
	}
	files, err := readLibrary(source)
	if err != nil {
		return err
	}
	unix := filepath.Join(b.env.GOROOT, "src/cmd/vendor/golang.org/x/sys/unix")
	if _, err := os.Stat(unix); err != nil {
		return b.notUnderstood(err)
	}
	if b.goroot, err = cacheDir("goroot", b.env.GOROOT, b.env.GOVERSION, files); err != nil {
		return err
	}
	b.runner = goCommand{path: filepath.Join(b.env.GOROOT, "bin/go"), dir: b.dir, env: []string{"GOROOT=" + b.goroot}}
	if err := mirror(b.env.GOROOT, b.goroot, []string{filepath.Join(b.env.GOROOT, "src", copyPath)}); err != nil {
		return err
	}
	return create(filepath.Join(b.goroot, "src", copyPath), func(draft string) error {
		return errors.Join(writeFiles(draft, files), os.Symlink(unix, filepath.Join(draft, "unix")))
	})
}

func (b *build) list(ctx context.Context, patterns ...string) ([]pkg, error) {
	const fields = "-json=Dir,ImportPath,Name,GoFiles,CgoFiles,TestGoFiles,XTestGoFiles,Deps,TestImports,XTestImports,Module"
	return goJSON[pkg](ctx, b.lister, slices.Concat([]string{"list", "-e", fields}, b.selects, patterns)...)
}

// readNet returns the files of package net that this build compiles, by their paths.
func (b *build) readNet(ctx context.Context) (files map[string][]byte, dir string, err error) {
	packages, err := b.list(ctx, "net")
	if err != nil {
		return nil, "", err
	}
	net, files := packages[0], map[string][]byte{}
	for _, name := range append(net.GoFiles, net.CgoFiles...) {
		path := filepath.Join(net.Dir, name)
		if files[path], err = os.ReadFile(path); err != nil {
			return nil, "", err
		}
	}
	return files, net.Dir, nil
}

func (b *build) changeNet(ctx context.Context) error {
	files, dir, err := b.readNet(ctx)
	if err != nil {
		return err
	}
	if b.files, err = changeNet(files); err != nil {
		return b.notUnderstood(err)
	}
	b.files[filepath.Join(dir, "fabricnet.go")] = []byte(netAddition)
	return nil
}

// importHook changes one file of each package that a binary is made from.
func (b *build) importHook(ctx context.Context) error {
	packages, err := b.list(ctx, b.patterns()...)
	if err != nil {
		return err
	}
	if b.verb == "test" && len(b.packages) > 0 { // Those words may be values of the tests' own flags.
		here, _ := b.list(ctx) // Then there is no package here.
		// A mere guess must not refuse the build.
		if slices.ContainsFunc(packages, func(p pkg) bool { return len(p.GoFiles) > 0 }) {
			here = slices.DeleteFunc(here, pkg.importsLibrary)
		}
		packages = append(packages, here...)
	}
	cached := map[string]map[string][]byte{} // by the directories of modules in the module cache
	for _, p := range packages {
		path := b.fileToChange(p)
		if path == "" {
			continue
		}
		if p.importsLibrary() {
			return fmt.Errorf("%s imports fabricnet already: build it with the go command itself", p.ImportPath)
		}
		text, err := withHook(path)
		if err != nil {
			return err
		}
		dir := p.Module.Dir
		if !within(b.env.GOMODCACHE, dir) {
			b.files[path] = text
			continue
		}
		if cached[dir] == nil {
			cached[dir] = map[string][]byte{}
		}
		cached[dir][strings.TrimPrefix(path, dir)] = text
	}
	return b.mirrorModules(cached)
}

// importHookForCover changes the package that -cover adds to each program, since the cover tool ignores the overlay of package main.
func (b *build) importHookForCover(context.Context) (err error) {
	if path := filepath.Join(b.env.GOROOT, "src/runtime/coverage/coverage.go"); b.verb != "test" {
		if b.files[path], err = withHook(path); err != nil {
			return b.notUnderstood(err)
		}
	}
	return nil
}

// fileToChange returns "" if no binary that could use TCP is made from p.
func (b *build) fileToChange(p pkg) string {
	var names []string
	if b.verb == "test" { // The hook imports net/http, whose own tests can import it only from outside.
		names = slices.Concat(p.XTestGoFiles, p.TestGoFiles)
	} else if p.Name == "main" && slices.Contains(p.Deps, "net") {
		names = slices.Concat(p.GoFiles, p.CgoFiles)
	}
	if len(names) == 0 {
		return ""
	}
	return filepath.Join(p.Dir, names[0])
}

func withHook(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.PackageClauseOnly)
	if err != nil {
		return nil, err
	}
	at := file.Name.End() - file.FileStart
	return slices.Concat(text[:at], []byte(`; import _ "`+hookPath+`"`), text[at:]), nil
}

// mirrorModules gives the build a module cache with copies of some modules, in which some files differ.
func (b *build) mirrorModules(changes map[string]map[string][]byte) error {
	if len(changes) == 0 {
		return nil
	}
	cache, err := cacheDir("modules", changes)
	if err != nil {
		return err
	}
	b.runner.env = append(b.runner.env, "GOMODCACHE="+cache)
	err = mirror(b.env.GOMODCACHE, cache, slices.Collect(maps.Keys(changes)))
	for dir, files := range changes {
		err = errors.Join(err, create(cache+strings.TrimPrefix(dir, b.env.GOMODCACHE), func(draft string) error {
			return errors.Join(os.CopyFS(draft, os.DirFS(dir)), writeFiles(draft, files))
		}))
	}
	return err
}

// writeOverlay returns the value for the flag -overlay.
func (b *build) writeOverlay() (string, error) {
	replace, files := map[string]string{}, map[string][]byte{}
	for path, text := range b.files {
		if src := filepath.Join(b.env.GOROOT, "src"); within(src, path) {
			path = filepath.Join(b.goroot, "src", strings.TrimPrefix(path, src))
		}
		replace[path], files[path] = filepath.Join(b.temp, path), text
	}
	const name = "overlay.json"
	var err error
	files[name], err = json.Marshal(struct{ Replace map[string]string }{replace})
	return filepath.Join(b.temp, name), errors.Join(err, writeFiles(b.temp, files))
}
