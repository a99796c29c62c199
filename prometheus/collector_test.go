//go:build linux

package prometheus_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	fabricprom "github.com/fabricnet/fabricnet/prometheus"
)

// sumCounters adds up each counter's series.
func sumCounters(t *testing.T) map[string]float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(fabricprom.NewCollector())
	families, err := registry.Gather()
	require.NoError(t, err)
	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			sums[family.GetName()] += m.GetCounter().GetValue()
		}
	}
	return sums
}

// useEverySeries gives each series that has labels a value.
func useEverySeries(t *testing.T) (address string) {
	dialer := fabricnet.Dialer{Config: fabricnet.Config{Providers: []string{"verbs", testenv.Provider()}}}
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: dialer.Config, Backlog: 1})
	client, err := dialer.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	_, err = (&fabricnet.Dialer{Config: testenv.Config(), Timeout: time.Second}).Dial("tcp", ln.Addr().String())
	require.ErrorIs(t, err, fabricnet.ErrBacklogFull)

	server := testenv.Accept(t, ln)
	_, err = client.Write([]byte("hello"))
	require.NoError(t, err)
	_, err = io.ReadFull(server, make([]byte, 5))
	require.NoError(t, err)
	require.EqualValues(t, 5, sumCounters(t)["fabricnet_written_bytes_total"]) // After the cut they may count on both lanes.
	require.NotZero(t, testenv.CutSockets(t, ln.Addr().String()), "this takes the provider tcp")
	require.Eventually(t, func() bool {
		var ends int64
		for _, n := range fabricnet.ReadMetrics().Providers[testenv.Provider()].Recoveries {
			ends += n
		}
		return ends == 2
	}, time.Minute, time.Millisecond)
	require.NoError(t, errors.Join(client.(*fabricnet.Conn).SetLinger(0), client.Close()))
	require.Eventually(t, func() bool {
		m := fabricnet.ReadMetrics()
		return len(m.Resets) > 0 && len(m.Providers[testenv.Provider()].Refusals) > 0
	}, time.Minute, time.Millisecond)
	return ln.Addr().String()
}

func TestCollectorPassesTheLinterAndCountsByProvider(t *testing.T) {
	address := useEverySeries(t)
	collector := fabricprom.NewCollector()
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	require.Empty(t, problems)

	descs := make(chan *prometheus.Desc, 100)
	collector.Describe(descs)
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))
	families, err := registry.Gather()
	require.NoError(t, err)
	require.Len(t, families, len(descs), "the linter has not seen every series")

	want := strings.ReplaceAll(`
# HELP fabricnet_fallbacks_total Dials that passed over this provider and connected on another.
# TYPE fabricnet_fallbacks_total counter
fabricnet_fallbacks_total{cause="unavailable",provider="verbs"} 1
# HELP fabricnet_listeners Listeners that serve an address on a provider. It is 0 if they have had to skip that.
# TYPE fabricnet_listeners gauge
fabricnet_listeners{address="`+address+`",provider="FABRIC"} 1
fabricnet_listeners{address="`+address+`",provider="verbs"} 0
`, "FABRIC", testenv.Provider())
	require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(want),
		"fabricnet_fallbacks_total", "fabricnet_listeners"))

	// The lane that the bytes have taken depends on whether they were acknowledged before the cut.
	sums := sumCounters(t)
	for name, sum := range map[string]int{"read_bytes": 5, "lane_read_bytes": 5, "failovers": 2, "recoveries": 2} {
		require.EqualValues(t, sum, sums["fabricnet_"+name+"_total"], name)
	}
	require.Positive(t, sums["fabricnet_refusals_total"], "each try at a full backlog counts")
	require.GreaterOrEqual(t, sums["fabricnet_lane_written_bytes_total"], 5.0)
}
