package rdm

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// sharedMemory is the medium whose control sockets are Unix sockets, and whose
// endpoints are regions in /dev/shm.
type sharedMemory struct{ providers *provider.Set }

func (sharedMemory) admit(ctx context.Context, _ *control, grant func(context.Context) error) error {
	return grant(ctx)
}

func (sharedMemory) checkLibrary(listener, dialer ofi.Version) error {
	if listener != dialer {
		return fmt.Errorf("it has libfabric %v and the dialer %v, and shared memory needs one release on both ends", listener, dialer)
	}
	return nil
}

func (sharedMemory) openDomain(p *provider.Provider, path ofi.Path, id identity, cs *control, socket *wakeSocket, _ func() progress.Time) (wakingDomain, error) {
	path.SetName(regionName(id.token, id.dialer))
	if err := socket.openDomain(path, progress.Ops(p, 1)); err != nil {
		return nil, err
	}
	m, err := openMailbox(socket, id, sameProcess(cs.Conn))
	if err != nil {
		socket.Close()
		return nil, err
	}
	return m, nil
}

func (sharedMemory) checkName(id identity, name []byte) error {
	if want := regionName(id.token, !id.dialer) + "\x00"; string(name) != want {
		return wire.Violation("its shared memory is called %q, and not %q", name, want)
	}
	return nil
}

const sharedPrefix = "/dev/shm/fabricnet-"

// A pair of endpoints has three files, named after its token: each end's region,
// and the mailbox. Both ends unlink all of them when the handshake ends, so
// either can be killed at any time.
func sharedPath(t wire.Token, role string) string {
	return sharedPrefix + hex.EncodeToString(t[:]) + "-" + role
}

func regionName(t wire.Token, dialer bool) string {
	role := "listener"
	if dialer {
		role = "dialer"
	}
	return "fi_ns://" + filepath.Base(sharedPath(t, role))
}

func (sharedMemory) cleanUp(t wire.Token) {
	for _, role := range []string{"dialer", "listener", "mailbox"} {
		_ = os.Remove(sharedPath(t, role))
	}
}

// sweepShared removes what is left if both ends were killed in a handshake.
var sweepShared = sync.OnceFunc(func() {
	paths, _ := filepath.Glob(sharedPrefix + "*")
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(path) // Another user's stays.
		}
	}
})
