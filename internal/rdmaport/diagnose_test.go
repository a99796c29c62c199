package rdmaport

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestObstacleIsTheOneThatTheHostHas(t *testing.T) {
	const port = "class/infiniband/mlx5_0/ports/1/"
	type host struct {
		sys       fstest.MapFS
		files     map[string]error
		noAddress bool
	}
	set := func(h *host, name, text string) { h.sys[name] = &fstest.MapFile{Data: []byte(text)} }
	for want, spoil := range map[string]func(*host){
		"^$":                           func(*host) {},
		"has no RDMA device":           func(h *host) { clear(h.sys) },
		"modprobe ib_uverbs":           func(h *host) { delete(h.sys, "class/infiniband_verbs/uverbs0/ibdev") },
		"uverbs0 does not exist: pass": func(h *host) { h.files["/dev/infiniband/uverbs0"] = fs.ErrNotExist },
		"no permission for /dev/infiniband/uverbs0":     func(h *host) { h.files["/dev/infiniband/uverbs0"] = fs.ErrPermission },
		"rdma_cm does not exist.*modprobe rdma_ucm":     func(h *host) { h.files["/dev/infiniband/rdma_cm"] = fs.ErrNotExist },
		"mlx5_0 port 1 is DOWN: check the cable":        func(h *host) { set(h, port+"state", "1: DOWN") },
		"no interface in this network namespace":        func(h *host) { delete(h.sys, port+"gid_attrs/ndevs/0") },
		"give the container the host's network":         func(h *host) { delete(h.sys, "class/net/eth2/mtu") },
		"no IP address: give one to the interface eth2": func(h *host) { h.noAddress = true },
	} {
		h := &host{sys: fstest.MapFS{}, files: map[string]error{}}
		set(h, port+"state", "4: ACTIVE")
		set(h, port+"link_layer", "Ethernet")
		set(h, port+"gid_attrs/ndevs/0", "eth2")
		set(h, "class/net/eth2/mtu", "9000")
		set(h, "class/infiniband_verbs/uverbs0/ibdev", "mlx5_0")
		spoil(h)
		got := Host{h.sys, func(path string) error { return h.files[path] }, func(string) bool { return !h.noAddress }}.Obstacle()
		assert.Regexp(t, want, got)
	}
}
