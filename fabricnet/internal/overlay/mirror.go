package overlay

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An overlay can neither hold a package with C or assembly, nor change a file in the module
// cache, where a toolchain or a main package may lie. So those trees get a mirror.

// cacheDir returns the place for a mirror of what the arguments describe. Go's build cache needs that to be the same each time.
func cacheDir(kind string, description ...any) (string, error) {
	cache, err := os.UserCacheDir()
	sum := sha256.Sum256(fmt.Append(nil, description...))
	return filepath.Join(cache, "fabricnet", fmt.Sprintf("%s-%x", kind, sum[:8])), err
}

// mirror makes to look like from by symbolic links, and leaves out the directories in own. It can be called again for what is new.
func mirror(from, to string, own []string) error {
	if slices.Contains(own, from) {
		return nil
	}
	if !slices.ContainsFunc(own, func(dir string) bool { return within(from, dir) }) {
		if err := os.Symlink(from, to); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	entries, err := os.ReadDir(from)
	err = errors.Join(err, os.MkdirAll(to, 0o777))
	for _, entry := range entries {
		err = errors.Join(err, mirror(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), own))
	}
	return err
}

func within(dir, path string) bool { return strings.HasPrefix(path, dir+string(filepath.Separator)) }

// create has fill make a directory, unless that exists. Another build at the same time sees all of it or nothing.
func create(dir string, fill func(draft string) error) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), ".draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft) //nolint:errcheck // What is left does no harm.
	if err := fill(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func writeFiles(dir string, files map[string][]byte) (err error) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, text, 0o666))
	}
	return err
}
