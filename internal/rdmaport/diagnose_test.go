package rdmaport

import (
	"io/fs"
	"strings"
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
	add := func(h *host, number, netdev string) {
		port := "class/infiniband/mlx5_" + number + "/ports/1/"
		set(h, port+"state", "4: ACTIVE")
		set(h, port+"link_layer", "Ethernet")
		set(h, port+"gid_attrs/ndevs/0", netdev)
		set(h, "class/net/"+netdev+"/mtu", "9000")
		set(h, "class/infiniband_verbs/uverbs"+number+"/ibdev", "mlx5_"+number)
	}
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
		add(h, "0", "eth2")
		spoil(h)
		spoiled := Host{
			Sys:        h.sys,
			Open:       func(file string) error { return h.files[file] },
			HasAddress: func(name string) bool { return name == "eth3" || !h.noAddress },
		}
		assert.Regexp(t, want, spoiled.Obstacle(""))
		if strings.Contains(want, "interface") || strings.Contains(want, "network") {
			assert.Empty(t, spoiled.SureObstacle(), "a VLAN may have the address, despite %q", want)
		} else {
			assert.Regexp(t, want, spoiled.SureObstacle())
		}
		if want == "has no RDMA device" || strings.Contains(want, "rdma_cm") {
			continue // These are the whole host's.
		}

		// A sound device beside it hides the obstacle, unless the spoiled one is named.
		add(h, "1", "eth3")
		assert.Regexp(t, want, spoiled.Obstacle("MLX5_0"))
		for _, device := range []string{"", "mlx5_1", "mlx5_7"} {
			assert.Empty(t, spoiled.Obstacle(device), "%q, beside %q", device, want)
		}
	}
}
