package fabricnet_test

import (
	"go/build"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers lists the library's packages from the top down. Those that share a
// layer do not import each other.
var layers = [][]string{
	{"."},
	{"internal/stream"},
	{"internal/session"},
	{"internal/ep/msg", "internal/ep/rdm"},
	{"internal/ep"},
	{"internal/progress"},
	{"internal/wire"},
	{"internal/provider"},
	{"internal/ring"},
	{"internal/ofi"},
	{"internal/ofi/fd"},
	{"internal/netutil", "internal/rdmaport"},
}

func TestImportsPointDownTheLayers(t *testing.T) {
	const module = "github.com/fabricnet/fabricnet"
	// This reads the files of every system and build tag, and needs no go command.
	everyFile := build.Context{Compiler: "gc", UseAllFiles: true, CgoEnabled: true}
	for i, layer := range layers {
		below := slices.Concat(layers[i+1:]...)
		for _, dir := range layer {
			pkg, err := everyFile.ImportDir(dir, 0)
			require.NoError(t, err)
			assert.Equal(t, dir == "internal/ofi", len(pkg.CgoFiles) > 0, "whether %s uses cgo", dir)
			for _, path := range pkg.Imports {
				if ours, ok := strings.CutPrefix(path, module+"/"); ok {
					assert.Contains(t, below, ours, "%s may import only the layers below it", dir)
					continue
				}
				first, _, _ := strings.Cut(path, "/")
				standard := !strings.Contains(first, ".")
				assert.True(t, standard || strings.HasPrefix(path, "golang.org/x/sys/"), "%s imports %s", dir, path)
			}
		}
	}
}
