package host_test

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests keep the tree as docs/architecture.md describes it.

const (
	module = "github.com/fabricnet/fabricnet"
	root   = "../.."
)

// layers lists the library's packages from the top down. Those that share a
// layer do not import each other.
var layers = [][]string{
	{"internal/nethook"},
	{"internal/page"},
	{"."},
	{"internal/host"},
	{"internal/dial", "internal/listen"},
	{"internal/backlog", "internal/kernel", "internal/fabric"},
	{"internal/relay", "internal/metrics"},
	{"internal/transport"},
	{"internal/stream", "internal/session"},
	{"internal/ep/msg", "internal/ep/rdm"},
	{"internal/ep/ofilane", "internal/ep/shm"},
	{"internal/ep"},
	{"internal/progress", "internal/control"},
	{"internal/wire", "internal/provider"},
	{"internal/ring", "internal/ofi"},
	{"internal/budget", "internal/lend", "internal/copier", "internal/netutil", "internal/rdmaport", "internal/ofi/fd"},
}

// load reads the files of every system and build tag, and needs no go command.
func load(t *testing.T, dir string) *build.Package {
	everyFile := build.Context{Compiler: "gc", UseAllFiles: true, CgoEnabled: true}
	pkg, err := everyFile.ImportDir(filepath.Join(root, dir), 0)
	require.NoError(t, err)
	return pkg
}

func ownImports(t *testing.T, dir string) (dirs []string) {
	for _, path := range load(t, dir).Imports {
		if ours, ok := strings.CutPrefix(path, module+"/"); ok {
			dirs = append(dirs, ours)
		}
	}
	return dirs
}

func TestImportsPointDownTheLayers(t *testing.T) {
	for i, layer := range layers {
		for _, dir := range layer {
			assert.Subset(t, slices.Concat(layers[i+1:]...), ownImports(t, dir), "%s may import only the layers below it", dir)
			for _, path := range load(t, dir).Imports {
				first, _, _ := strings.Cut(path, "/")
				standard := !strings.Contains(first, ".")
				assert.True(t, standard || strings.HasPrefix(path, module) || strings.HasPrefix(path, "golang.org/x/sys/"), "%s imports %s", dir, path)
			}
		}
	}
}

func needsCgo(t *testing.T, dir string) bool {
	return len(load(t, dir).CgoFiles) > 0 || slices.ContainsFunc(ownImports(t, dir), func(dir string) bool { return needsCgo(t, dir) })
}

func TestOnlyTheBindingUsesCgo(t *testing.T) {
	for _, dir := range slices.Concat(layers...) {
		assert.Equal(t, dir == "internal/ofi", len(load(t, dir).CgoFiles) > 0, "whether %s uses cgo", dir)
	}
	assert.False(t, needsCgo(t, "internal/wire"))
}

func TestCommandImportsOnlyThePublicAPI(t *testing.T) {
	parts, err := filepath.Glob(root + "/fabricnet/internal/*")
	require.NoError(t, err)
	for _, dir := range append(parts, root+"/fabricnet") {
		for _, imported := range ownImports(t, strings.TrimPrefix(dir, root)) {
			assert.NotRegexp(t, "^internal/", imported, dir)
		}
	}
}

// processWide lists the variables that are not a Host's, other than errors. The binding has
// more, since a process has one libfabric and one table of descriptors.
var processWide = map[string][]string{
	"internal/host":       {"process"},
	"internal/page":       {"pageSource", "pageTemplate"},
	"internal/provider":   {"table", "connectedEndpoints", "networkRDMEndpoints", "sharedSpace"}, // They never change.
	"internal/lend":       {"buffers", "lastOwner"},                                              // The heap is the process's, and so is its pool.
	"internal/stream":     {"chunks", "smallChunks"},
	"internal/control":    {"buffers"},
	"internal/nethook":    {"logger"}, // Package net, which it stands in for, is the process's.
	"internal/ep/ofilane": {"spillBuffers"},
	"internal/progress":   {"holds"}, // It is built only with the tag locktime.
}

func TestStateBelongsToAHost(t *testing.T) {
	for _, dir := range slices.Concat(layers...) {
		var variables []string
		pkg := load(t, dir)
		for _, name := range slices.Concat(pkg.GoFiles, pkg.CgoFiles) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			for _, decl := range file.Decls {
				if f, ok := decl.(*ast.FuncDecl); ok {
					assert.False(t, f.Recv == nil && f.Name.Name == "init", "%s/%s has an init function", dir, name)
				}
				variables = append(variables, variablesOf(decl)...)
			}
		}
		if !strings.HasPrefix(dir, "internal/ofi") {
			assert.ElementsMatch(t, processWide[dir], variables, dir)
		}
	}
}

func variablesOf(decl ast.Decl) (names []string) {
	if decl, ok := decl.(*ast.GenDecl); ok && decl.Tok == token.VAR {
		for _, spec := range decl.Specs {
			for _, name := range spec.(*ast.ValueSpec).Names {
				if name.Name != "_" && !strings.HasPrefix(strings.ToLower(name.Name), "err") {
					names = append(names, name.Name)
				}
			}
		}
	}
	return names
}

// A callee that drops its caller's lock lets anything change under that, and its signature shows nothing.
func TestOnlyTheFunctionThatTookALockReleasesIt(t *testing.T) {
	files := token.NewFileSet()
	for _, dir := range slices.Concat(layers...) {
		pkg := load(t, dir)
		for _, name := range slices.Concat(pkg.GoFiles, pkg.CgoFiles) {
			file, err := parser.ParseFile(files, filepath.Join(pkg.Dir, name), nil, 0)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				switch f := node.(type) {
				case *ast.FuncLit:
					assert.Empty(t, unpairedLocks(f.Body), files.Position(f.Pos()).String())
				case *ast.FuncDecl:
					if f.Body != nil && !slices.Contains([]string{"Lock", "LockAtOnce", "TryLock", "Unlock", "FlushAndUnlock"}, f.Name.Name) {
						assert.Empty(t, unpairedLocks(f.Body), files.Position(f.Pos()).String())
					}
				}
			}
		}
	}
}

// unpairedLocks returns the locks that a function releases before it has taken them, or takes and never releases.
func unpairedLocks(body *ast.BlockStmt) (unpaired []string) {
	released := make(map[string]bool) // It has the locks that have been taken.
	ast.Inspect(body, func(node ast.Node) bool {
		if method, ok := node.(*ast.SelectorExpr); ok {
			lock := types.ExprString(method.X)
			switch _, taken := released[lock]; method.Sel.Name {
			case "Lock", "LockAtOnce", "TryLock":
				released[lock] = released[lock] && taken
			case "Unlock", "FlushAndUnlock":
				if released[lock] = true; !taken {
					unpaired = append(unpaired, lock)
				}
			}
		}
		_, nested := node.(*ast.FuncLit)
		return !nested
	})
	for lock, is := range released {
		if !is {
			unpaired = append(unpaired, lock)
		}
	}
	return unpaired
}
