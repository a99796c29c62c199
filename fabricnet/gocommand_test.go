package main

import (
	"archive/zip"
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

const programModule = "module example.com/program\n\ngo 1.22\n"

// newProgram returns a module with the program in testdata.
func newProgram(t *testing.T) string {
	testenv.Once(t)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/program")))
	write(t, dir, "go.mod", programModule)
	return dir
}

func write(t *testing.T, dir, name, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
}

func goIn(t *testing.T, dir string, args ...string) *process {
	p := cli(t, append([]string{"go"}, args...)...).env("FABRICNET_PROVIDERS=", "GOPROXY=off")
	p.Dir = dir
	return p
}

func TestGoRunsAProgramsOwnTestsOnTheFabric(t *testing.T) {
	dir := newProgram(t)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, ln.Close())
	assert.Regexp(t, "^ok", goIn(t, dir, "test", "-vet=off", "-timeout", "1m", "./...").env("FABRICNET_DEBUG= "+ln.Addr().String()).succeeds())
}

func TestGoChangesNoFileAndKernelGivesThePlainProgram(t *testing.T) {
	dir, binary := newProgram(t), filepath.Join(t.TempDir(), "program")
	goIn(t, t.TempDir(), "build", "-C", dir, "-o", binary).succeeds()
	for list, want := range map[string]string{"": "fabric\n", " Kernel ": "TCP\n"} {
		assert.Equal(t, want, program(t, binary).env("FABRICNET_PROVIDERS="+list).succeeds())
	}
	for level, want := range map[string]string{
		"": "^$", "error": "^$", " Debug ": `(?s)fabricnet: listening.*fabricnet: connected" provider=shm`, "loud": `FABRICNET_LOG is "loud": set it to debug`,
	} {
		_, stderr := program(t, binary).env("FABRICNET_PROVIDERS=", "FABRICNET_LOG="+level).exits(0)
		assert.Regexp(t, want, stderr)
	}
	require.NoError(t, os.Remove(filepath.Join(dir, "go.mod")))
	program(t, "diff", "-r", dir, "testdata/program").succeeds()
	assert.Equal(t, "fabric\n", goIn(t, dir, "run", "main.go", "-overlay", "is the program's own argument").succeeds())
}

func TestGoBuildsForCoverage(t *testing.T) {
	dir, counters := newProgram(t), t.TempDir()
	assert.Equal(t, "fabric\n", goIn(t, dir, "run", "-cover", ".").env("GOCOVERDIR="+counters).succeeds())
	assert.Regexp(t, `example.com/program\s+coverage: [1-9]`, program(t, "go", "tool", "covdata", "percent", "-i", counters).succeeds())
}

func TestGoBuildsInAWorkspaceWithAVendorFolder(t *testing.T) {
	dir := newProgram(t)
	write(t, dir, "go.work", "go 1.22\n\nuse .\n")
	write(t, dir, "vendor/modules.txt", "## workspace\n")
	assert.Equal(t, "fabric\n", goIn(t, dir, "run", "-mod", "vendor", ".").succeeds())
}

func TestGoUsesAToolchainInsideTheModuleCache(t *testing.T) {
	dir, cache := newProgram(t), t.TempDir()
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	toolchain := filepath.Join(cache, "toolchain")
	require.NoError(t, os.Symlink(strings.TrimSpace(string(goroot)), toolchain))
	assert.Equal(t, "fabric\n", goIn(t, dir, "run", ".").env("GOMODCACHE="+cache, "GOROOT="+toolchain).env(ownCache(t)...).succeeds())
}

// ownCache keeps mirrors of a test's own directories out of the user's cache.
func ownCache(t *testing.T) []string {
	builds, err := exec.Command("go", "env", "GOCACHE").Output()
	require.NoError(t, err)
	return []string{"XDG_CACHE_HOME=" + t.TempDir(), "GOCACHE=" + strings.TrimSpace(string(builds))}
}

func TestGoInstallsAVersionFromTheModuleCache(t *testing.T) {
	dir, proxy, bin := newProgram(t), t.TempDir(), t.TempDir()
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for _, name := range []string{"go.mod", "main.go"} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		w, err := archive.Create("example.com/program@v1.0.0/" + name)
		require.NoError(t, err)
		_, err = w.Write(text)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	for name, text := range map[string]string{"list": "v1.0.0\n", "v1.0.0.info": `{"Version":"v1.0.0"}`, "v1.0.0.mod": programModule, "v1.0.0.zip": zipped.String()} {
		write(t, proxy, "example.com/program/@v/"+name, text)
	}
	goIn(t, t.TempDir(), "install", "example.com/program@latest").env(ownCache(t)...).
		env("GOPROXY=file://"+proxy, "GONOSUMDB=*", "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw", "GOBIN="+bin).succeeds()
	assert.Equal(t, "fabric\n", program(t, filepath.Join(bin, "program")).env("FABRICNET_PROVIDERS=").succeeds())
}

func TestGoSaysWhatItCannotDo(t *testing.T) {
	dir := newProgram(t)
	assert.Contains(t, goIn(t, dir, "vet").fails(2), "choose build, install, run or test")
	assert.Contains(t, goIn(t, dir, "build", "-overlay=mine.json").fails(1), "-overlay is taken")
	assert.Contains(t, goIn(t, dir, "build").env("GOFLAGS=-overlay=mine.json").fails(1), "-overlay is taken")
	assert.Contains(t, goIn(t, ".", "test", "-run", "none").fails(1), "imports fabricnet already")
	assert.Regexp(t, "^ok", goIn(t, ".", "test", "-vet=off", "unicode/utf16").succeeds(), "only the package here imports it")
	assert.Contains(t, goIn(t, dir, "build").env("GOOS=windows").fails(1), "only Linux has fabrics")
	assert.Contains(t, goIn(t, dir, "build", "-nonsense").fails(2), "flag provided but not defined")
}
