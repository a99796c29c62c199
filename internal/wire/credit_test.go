package wire

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	os.Exit(m.Run())
}

// message returns a message with no frames that offers the least receives.
func message(h Header) []byte {
	h.Want, h.Size = MinReceive, MinReceive
	b := make([]byte, HeaderLen)
	h.Put(b)
	return b
}

func TestLastCreditGoesOnlyToAMessageThatReturnsCredit(t *testing.T) {
	var c SendCredit
	assert.False(t, c.Allows(true), "with no credit")
	c.Grant(1, MinReceive)
	assert.True(t, c.Allows(true))
	assert.False(t, c.Allows(false))
	c.Grant(1, MinReceive)
	assert.True(t, c.Allows(false))
}

func TestReceivesAreUsedInOrderAndKeepTheirSizes(t *testing.T) {
	var c SendCredit
	c.Grant(1, 2048)
	require.NoError(t, c.Apply(Header{Limit: 3, Size: 8192}))
	require.NoError(t, c.Apply(Header{Limit: 3, Size: 65536})) // It grants nothing new.
	require.NoError(t, c.Apply(Header{Limit: 4, Size: 4096}))
	for seq, size := range []int{2048, 8192, 8192, 4096} {
		require.Equal(t, 4-seq, c.Left())
		assert.Equal(t, size, c.NextSize())
		assert.EqualValues(t, seq, c.Take())
	}
	assert.Zero(t, c.Left())
	assert.EqualValues(t, 4, c.Sent())
}

func TestOnlySentMessagesMayBeAcknowledged(t *testing.T) {
	const what = "it acknowledged messages that were never sent"
	var c SendCredit
	c.Grant(4, MinReceive)
	c.Take()
	c.Take()
	require.NoError(t, c.Apply(Header{Received: 2, Limit: 4}))
	assertViolation(t, c.Apply(Header{Received: 3, Limit: 9}), what)
	assertViolation(t, c.Apply(Header{Received: 1, Limit: 9}), what) // A fall is a rise of 2^16-1.
	assert.EqualValues(t, 2, c.Acked())
	assert.Equal(t, 2, c.Left())
}

func TestLimitNeverFallsAndIsAtMost4096Ahead(t *testing.T) {
	const what = "it took back credit, or offered more than 4096 receives"
	var c SendCredit
	c.Grant(4, MinReceive)
	c.Take()
	assertViolation(t, c.Apply(Header{Received: 1, Limit: 3}), what)
	assertViolation(t, c.Apply(Header{Received: 1, Limit: 1 + 4097}), what)
	assert.Zero(t, c.Acked())
	assert.Equal(t, 3, c.Left())
	require.NoError(t, c.Apply(Header{Received: 1, Limit: 1 + 4096, Size: MinReceive}))
	assert.Equal(t, 4096, c.Left())
}

func TestDrainCoversTheReceivesGrantedSoFar(t *testing.T) {
	var c SendCredit
	require.NoError(t, c.Apply(Header{Limit: 2, Size: MinReceive}))
	assert.False(t, c.Draining())
	c.Take()
	require.NoError(t, c.Apply(Header{Flags: FlagDrain, Limit: 3, Size: MinReceive}))
	require.NoError(t, c.Apply(Header{Limit: 8, Size: MinReceive}))
	for range 2 {
		assert.True(t, c.Draining())
		c.Take()
	}
	assert.False(t, c.Draining())
}

func TestOnlyAdvertisedReceivesMayBeUsed(t *testing.T) {
	var c ReceiveCredit
	assert.EqualValues(t, 2, c.Advertise(2))
	for seq := range uint16(2) {
		assert.EqualValues(t, 2-seq, c.Known())
		h, err := c.Accept(message(Header{Seq: seq}))
		require.NoError(t, err)
		assert.Equal(t, seq, h.Seq)
	}
	_, err := c.Accept(message(Header{Seq: 2}))
	assertViolation(t, err, "it sent a message without credit")
	assert.EqualValues(t, 2, c.Received())
	assert.EqualValues(t, 5, c.Advertise(3))
}

func TestBadMessageIsNotCounted(t *testing.T) {
	var c ReceiveCredit
	c.Advertise(4)
	_, err := c.Accept(message(Header{}))
	require.NoError(t, err)
	for what, b := range map[string][]byte{
		"message 0 came where 1 was due":                  message(Header{Seq: 0}),
		"message 2 came where 1 was due":                  message(Header{Seq: 2}),
		"a message of 3 bytes is shorter than its header": dirty(3),
	} {
		_, err := c.Accept(b)
		assertViolation(t, err, what)
	}
	assert.EqualValues(t, 1, c.Received())
}

func TestPeerIsLowAtAThirdOfTheReceives(t *testing.T) {
	for name, tc := range map[string]struct {
		known, posted, depth int
		low                  bool
	}{
		"a third":                       {4, 12, 12, true},
		"over a third":                  {5, 12, 12, false},
		"none known":                    {0, 1, 12, true},
		"nothing to offer":              {0, 0, 12, false},
		"a third of a short ring":       {2, 6, 12, true},
		"over a third of a short ring":  {3, 6, 12, false},
		"a third of a lower depth":      {2, 12, 6, true},
		"over a third of a lower depth": {3, 12, 6, false},
	} {
		var c ReceiveCredit
		c.Advertise(tc.known)
		assert.Equal(t, tc.low, c.PeerLow(tc.posted, tc.depth), name)
	}
}

func TestCountersWrapAround(t *testing.T) {
	// The window does not divide 2^16, so one batch straddles the wrap.
	const window, batches = 1000, 70
	var out SendCredit
	var in ReceiveCredit
	for batch := range batches {
		h := Header{Flags: FlagDrain, Size: MinReceive, Received: uint16(in.Received()), Limit: in.Advertise(window)}
		require.NoError(t, out.Apply(h))
		require.Equal(t, window, out.Left())
		require.EqualValues(t, batch*window, out.Acked())
		for out.Draining() {
			_, err := in.Accept(message(Header{Seq: out.Take()}))
			require.NoError(t, err)
		}
		require.Zero(t, in.Known())
	}
	assert.EqualValues(t, window*batches, out.Sent())
	assert.EqualValues(t, window*batches, in.Received())
}

// An end follows the protocol's rules of credit, and has nothing else.
type end struct {
	out           SendCredit
	in            ReceiveCredit
	peer          *end
	depth, posted int
	backlog       int      // messages of data that wait for credit
	inbox         [][]byte // messages on their way here
}

// send sends a message if one is due and allowed.
func (e *end) send(t *rapid.T) bool {
	switch {
	case e.backlog > 0 && e.out.Allows(false):
		e.backlog--
	case e.in.PeerLow(e.posted, e.depth) && e.out.Allows(e.posted > e.in.Known()):
	default:
		return false
	}
	h := Header{Seq: e.out.Take(), Received: uint16(e.in.Received()), Limit: e.in.Advertise(e.posted)}
	e.peer.inbox = append(e.peer.inbox, message(h))
	require.LessOrEqual(t, len(e.peer.inbox), e.peer.posted, "a message has no receive")
	return true
}

func (e *end) receive(t *rapid.T) bool {
	if len(e.inbox) == 0 || e.posted == 0 {
		return false
	}
	h, err := e.in.Accept(e.inbox[0])
	require.NoError(t, err)
	require.NoError(t, e.out.Apply(h))
	e.inbox = e.inbox[1:]
	e.posted--
	return true
}

func (e *end) post(*rapid.T) bool {
	if e.posted == e.depth {
		return false
	}
	e.posted++
	return true
}

// replenish fills the ring, as an endpoint does each time before it sends.
func (e *end) replenish(*rapid.T) bool {
	was := e.posted
	e.posted = e.depth
	return e.posted > was
}

func TestTwoEndsKeepWithinCreditAndFallSilent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := new(end), new(end)
		a.peer, b.peer = b, a
		start := rapid.SampledFrom([]uint64{0, 1<<16 - 5}).Draw(t, "start")
		var moves []func(*rapid.T) bool
		for _, e := range []*end{a, b} {
			e.out = SendCredit{sent: start, acked: start}
			e.in = ReceiveCredit{received: start, advertised: start}
			e.depth = rapid.IntRange(4, 16).Draw(t, "depth")
			e.backlog = rapid.IntRange(0, 30).Draw(t, "backlog")
			e.posted = e.depth
			e.in.Advertise(e.posted)
			moves = append(moves, e.send, e.receive, e.post)
		}
		a.out.Grant(b.posted, MinReceive)
		b.out.Grant(a.posted, MinReceive)

		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(moves)-1), 50, 300).Draw(t, "moves") {
			moves[i](t)
		}
		// From here on every move gets its turn, until none is possible.
		moves = rapid.Permutation(append(moves, a.replenish, b.replenish)).Draw(t, "turns")
		for round, busy := 0, true; busy; round++ {
			require.Less(t, round, 1000, "the ends never fall silent")
			busy = false
			for _, move := range moves {
				busy = move(t) || busy
			}
		}
		for _, e := range []*end{a, b} {
			assert.Zero(t, e.backlog, "data is stuck")
			assert.True(t, e.out.Allows(false), "an idle end cannot send")
		}
	})
}

func TestPeerMustAcknowledgeToGrantMore(t *testing.T) {
	var c SendCredit
	for range maxCredit {
		require.NoError(t, c.Apply(Header{Size: MinReceive, Limit: uint16(c.Sent() + 1)}))
		c.Take()
	}
	assertViolation(t, c.Apply(Header{Size: MinReceive, Limit: maxCredit + 1}), "it took back credit, or offered more than 4096 receives")
}
