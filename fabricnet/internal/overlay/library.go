package overlay

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

const (
	module = "github.com/fabricnet/fabricnet"
	// copyPath is the import path of the library's copy. Without a dot it is part of the standard library, which no go.mod has to name.
	copyPath = "gofabricnet"
	hookPath = copyPath + "/hook"
)

const hookSource = `// Package hook connects package net to fabricnet.
package hook

import (
	"net"

	"` + copyPath + `/internal/nethook"
)

func init() {
	hooks := &net.FabricnetHooks
	hooks.Dial, hooks.Listen, hooks.Adopt = nethook.Dial, nethook.Listen, nethook.Adopt
	nethook.ServePage()
}
`

// findLibrary returns the directory that this command was built from, or a download of the same version.
func findLibrary(ctx context.Context) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Join(file, "../../../..")
	if _, err := os.Stat(file); err == nil && filepath.IsAbs(file) {
		return dir, nil
	}
	info, _ := debug.ReadBuildInfo()
	downloads, err := goJSON[struct{ Dir string }](ctx, goCommand{dir: os.TempDir()}, "mod", "download", "-json", module+"@"+info.Main.Version)
	if err != nil {
		return "", fmt.Errorf("the library's source is no longer in %s, so install this command again from a clone, without -trimpath: %w", dir, err)
	}
	return downloads[0].Dir, nil
}

// readLibrary returns the files of the copy, by their paths in it.
func readLibrary(dir string) (map[string][]byte, error) {
	files, source := map[string][]byte{"hook/hook.go": []byte(hookSource)}, os.DirFS(dir)
	err := fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && !strings.HasPrefix(path, "internal"):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go") || !slices.Contains([]string{".go", ".s", ".c", ".h", ".html"}, filepath.Ext(path)):
			return nil
		}
		text, err := fs.ReadFile(source, path)
		text = bytes.ReplaceAll(text, []byte(`"`+module), []byte(`"`+copyPath))
		files[path] = bytes.ReplaceAll(text, []byte(`"golang.org/x/sys/unix"`), []byte(`"`+copyPath+`/unix"`))
		return err
	})
	return files, err
}
