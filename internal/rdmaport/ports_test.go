package rdmaport

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestPortsOfEachKindOfDevice(t *testing.T) {
	sys := fstest.MapFS{}
	for name, text := range map[string]string{
		"infiniband/ib/node_type":                   "1: CA",
		"infiniband/ib/ports/2/state":               "2: INIT",
		"infiniband/ib/ports/2/link_layer":          "InfiniBand",
		"infiniband/ib/ports/2/gid_attrs/types/0":   "IB/RoCE v1",
		"infiniband/ib/device/net/ib0/dev_port":     "0",
		"infiniband/ib/device/net/ib1/dev_port":     "1",
		"net/ib1/mtu":                               "2044",
		"infiniband/roce/ports/1/state":             "4: ACTIVE",
		"infiniband/roce/ports/1/link_layer":        "Ethernet",
		"infiniband/roce/ports/1/rate":              "100 Gb/sec (4X EDR)",
		"infiniband/roce/ports/1/gid_attrs/types/0": "IB/RoCE v1",
		"infiniband/roce/ports/1/gid_attrs/types/1": "RoCE v2",
		"infiniband/roce/ports/1/gid_attrs/types/2": "RoCE v2",
		"infiniband/roce/ports/1/gid_attrs/ndevs/0": "eth2",
		"net/eth2/mtu":                              "9000",
		"infiniband/warp/node_type":                 "4: RNIC",
		"infiniband/warp/ports/1/state":             "1: DOWN",
		"infiniband/warp/ports/1/link_layer":        "Ethernet",
	} {
		sys["class/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	assert.Equal(t, []Port{
		{Device: "ib", Port: "2", State: "INIT", LinkLayer: "InfiniBand", Interface: "ib1", MTU: 2044},
		{
			Device: "roce", Port: "1", State: "ACTIVE", LinkLayer: "Ethernet", Protocols: []string{"RoCE v1", "RoCE v2"},
			Rate: "100 Gb/sec (4X EDR)", Interface: "eth2", MTU: 9000,
		},
		{Device: "warp", Port: "1", State: "DOWN", LinkLayer: "Ethernet", Protocols: []string{"iWARP"}},
	}, List(sys))
	assert.Empty(t, List(fstest.MapFS{}))
}

func TestRateIsThatOfTheFastestPort(t *testing.T) {
	sys := fstest.MapFS{
		"class/infiniband/mlx4_0/ports/1/rate": {Data: []byte("2.5 Gb/sec (1X SDR)\n")},
		"class/infiniband/mlx4_0/ports/2/rate": {Data: []byte("56 Gb/sec (4X FDR)\n")},
	}
	assert.Equal(t, 7000, Rate(sys, "mlx4_0"))
	assert.Zero(t, Rate(sys, "mlx4_1"))
}
