package ep

import (
	"flag"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	os.Exit(m.Run())
}

func newQuota(limit int64) *budget.Quota {
	b := budget.New(budget.ProcessLocks{})
	b.SetLimit(limit)
	return &b.Buffered
}

// A pool is both ends' view of one, with nothing on its way between them.
type pool struct {
	quota    *budget.Quota
	receiver receivePool
	sender   sendPool
}

// refill returns the kind of the grant, or 0 if there is none.
func (p *pool) refill(t require.TestingT, links int, inUse bool) wire.StepKind {
	grant, ok := p.receiver.refill(p.quota, links, inUse)
	if !ok {
		return 0
	}
	_, err := p.sender.add(grant)
	require.NoError(t, err)
	return grant.Kind
}

func (p *pool) use(t require.TestingT, n int) {
	p.sender.draw(n)
	require.NoError(t, p.receiver.draw(uint64(n)))
}

func (p *pool) giveBack(t require.TestingT) {
	require.NoError(t, p.receiver.draw(uint64(p.sender.surplus())))
	p.refill(t, 1, false)
}

// The bytes that arrive stay unread and are charged, as a stream's inbox does.
func TestPoolsStayWithinTheQuotaAndRefundAllOfIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom([]int64{16 << 20, 1 << 30}).Draw(t, "limit")
		q, unread := newQuota(limit), 0
		pools := make([]pool, rapid.IntRange(1, 40).Draw(t, "endpoints"))
		for i := range pools {
			pools[i].quota = q
		}
		pick := func(t *rapid.T) *pool { return &pools[rapid.IntRange(0, len(pools)-1).Draw(t, "endpoint")] }
		receive := func(t *rapid.T, p *pool, n int) {
			p.use(t, n)
			p.refill(t, 1, true)
			q.Charge(n)
			unread += n
		}
		t.Repeat(map[string]func(*rapid.T){
			"refill": func(t *rapid.T) {
				pick(t).refill(t, rapid.IntRange(0, 1000).Draw(t, "links"), rapid.Bool().Draw(t, "inUse"))
			},
			"use": func(t *rapid.T) {
				p := pick(t)
				p.use(t, rapid.IntRange(0, p.sender.credit).Draw(t, "bytes"))
			},
			"flood": func(t *rapid.T) {
				for p, i := pick(t), 0; i < 200; i++ {
					receive(t, p, min(p.sender.credit, int(limit-q.Used())))
				}
			},
			"read":      func(*rapid.T) { q.Charge(-unread); unread = 0 },
			"give back": func(t *rapid.T) { pick(t).giveBack(t) },
			"close": func(t *rapid.T) {
				p := pick(t)
				p.receiver.close(q)
				*p = pool{quota: q}
			},
			"": func(t *rapid.T) {
				promised := 0
				for _, p := range pools {
					require.Equal(t, p.receiver.credit, p.sender.credit)
					promised += p.sender.credit
				}
				require.LessOrEqual(t, int64(promised+unread), q.Used(), "credit that is not charged")
				require.LessOrEqual(t, q.Used(), limit)
			},
		})
		for i := range pools {
			pools[i].receiver.close(q)
		}
		require.EqualValues(t, unread, q.Used())
	})
}

func TestPausedPeerCanAlwaysBeSentFourMiB(t *testing.T) {
	p := pool{quota: newQuota(1 << 30)}
	require.Equal(t, wire.StepGrant, p.refill(t, 1, false))
	for range 1000 {
		if p.use(t, 100<<10); p.receiver.low() {
			require.Equal(t, wire.StepGrant, p.refill(t, 1, true))
		}
		require.GreaterOrEqual(t, min(p.sender.credit, p.sender.share), 4<<20)
	}
}

func TestThousandsOfEndpointsEachGetSomething(t *testing.T) {
	q := newQuota(1 << 30)
	for i := range 10_000 {
		p := pool{quota: q}
		if p.refill(t, 1, false); i < 2000 {
			require.GreaterOrEqual(t, p.sender.credit, modestPool, "endpoint %d", i)
		}
	}
	require.LessOrEqual(t, q.Used(), int64(512<<20), "idle endpoints have more than half")

	late := pool{quota: q}
	require.Equal(t, wire.StepLoan, late.refill(t, 1, true))
	require.GreaterOrEqual(t, late.sender.credit, fullPool, "they starve one that has data")
}

func TestLoanComesBack(t *testing.T) {
	q := newQuota(1 << 30)
	q.Charge(256 << 20) // Nothing is spare.
	p := pool{quota: q}
	require.Equal(t, wire.StepGrant, p.refill(t, 1, false))
	idle := q.Used()

	p.use(t, p.sender.credit)
	require.Equal(t, wire.StepLoan, p.refill(t, 1, true))
	require.Greater(t, q.Used(), idle+4<<20)
	p.use(t, 1<<20)
	p.giveBack(t)
	require.Equal(t, idle, q.Used())
	require.Equal(t, modestPool, p.sender.credit)
	require.Zero(t, p.sender.surplus())
}

func TestBlockedStreamIsRememberedUntilMemoryIsFree(t *testing.T) {
	q := newQuota(1 << 30)
	q.Charge(1 << 30)
	p := pool{quota: q}
	p.receiver.pinch()
	p.refill(t, 1, true)
	require.Zero(t, p.sender.credit)
	require.True(t, p.receiver.pinched)

	q.Charge(-1 << 30)
	grant, ok := p.receiver.refill(q, 1, true)
	eased, err := p.sender.add(grant)
	require.NoError(t, err)
	require.True(t, ok && eased)
	require.False(t, p.receiver.pinched)
}

func TestPoolsRejectWhatNoHonestPeerSends(t *testing.T) {
	for _, n := range []uint64{101, 1 << 63, math.MaxUint64} {
		receiver := receivePool{credit: 100}
		require.ErrorContains(t, receiver.draw(n), "a pool that had 100")
		sender := sendPool{credit: wire.MaxWindow - 100}
		_, err := sender.add(wire.Step{Kind: wire.StepGrant, Value: n})
		require.ErrorContains(t, err, "no pool has more")
		require.Equal(t, [2]int{100, wire.MaxWindow - 100}, [2]int{receiver.credit, sender.credit})
	}
}
