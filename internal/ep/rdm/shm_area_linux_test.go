package rdm

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

func testArea(t *testing.T) *area {
	a, err := newArea()
	require.NoError(t, err)
	t.Cleanup(a.close)
	return a
}

func (a *area) resident(t *testing.T) int {
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(a.fd, &stat))
	return int(stat.Blocks) * 512
}

func TestAreaHoldsPagesOnlyWhileTheyAreRegistered(t *testing.T) {
	a := testArea(t)
	const size = 4 << 20
	var regions []ofi.Region
	r, err := a.register(size)
	for ; err == nil; r, err = a.register(size) {
		require.Equal(t, len(regions)*size, a.OffsetOf(r.Bytes()))
		regions = append(regions, r)
	}
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Equal(t, areaSize, a.resident(t))

	for _, r := range regions[1:] {
		r.Unmap()
	}
	require.Equal(t, size, a.resident(t))
	r, err = a.register(1)
	require.NoError(t, err)
	require.Equal(t, size, a.OffsetOf(r.Bytes()))
}

func TestPeerKeepsItsBytesWhenTheAreaCloses(t *testing.T) {
	a, err := newArea()
	require.NoError(t, err)
	theirs, err := mapPeersArea(a.fd)
	require.NoError(t, err)
	defer unix.Munmap(theirs) //nolint:errcheck // It is mapped.
	r, err := a.register(areaUnit)
	require.NoError(t, err)
	copy(r.Bytes(), "hello")

	require.ErrorIs(t, unix.Ftruncate(a.fd, 0), syscall.EPERM)
	a.freeze()
	r.Unmap()
	a.close()
	require.Equal(t, "hello", string(theirs[:5]))
}

func TestAreaThatCouldFaultIsRefused(t *testing.T) {
	memfd := func(size int64, seals int) int {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		require.NoError(t, unix.Ftruncate(fd, size))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		require.NoError(t, err)
		return fd
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(areaUnit))

	for name, fd := range map[string]int{
		"a file":     int(file.Fd()),
		"shrinkable": memfd(areaUnit, unix.F_SEAL_GROW),
		"empty":      memfd(0, unix.F_SEAL_SHRINK),
		"too large":  memfd(2*areaSize, unix.F_SEAL_SHRINK),
	} {
		_, err := mapPeersArea(fd)
		require.ErrorContains(t, err, "sealed against shrinking", name)
	}
}
