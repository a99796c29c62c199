package session

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// pattern has a prime period, and each connection starts elsewhere in it, so
// that bytes on the wrong link or at the wrong offset show.
var pattern = func() []byte {
	b := make([]byte, 1<<20)
	for i := range b {
		n := i % 65521
		b[i] = byte(n ^ n>>8*31)
	}
	return b
}()

// A call is one connection. Its client writes a request and half-closes, and
// its server reads all that, writes a reply and closes.
type call struct {
	request, reply []byte
	piece          int           // the size of each write
	lends          bool          // It uses WriteFunc and ReadFunc.
	serve          chan struct{} // The server reads nothing until it is closed.
	cancel         context.CancelFunc

	// The test's goroutine reads these only while all others are blocked.
	mu                     sync.Mutex
	client, server         *stream.Stream
	addr                   netip.AddrPort
	stalled, aborted, done bool
	dialErr, err           error
	gotRequest, gotReply   []byte
}

func (c *call) update(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *call) write(s *stream.Stream, b []byte) (err error) {
	for len(b) > 0 && err == nil {
		var n int
		piece := b[:min(c.piece, len(b))]
		if c.lends {
			n, err = s.WriteFunc(len(piece), func(buf []byte) int { return copy(buf, piece) })
		} else {
			n, err = s.Write(piece)
		}
		b = b[n:]
	}
	return err
}

func (c *call) readAll(s *stream.Stream) (got []byte, err error) {
	if !c.lends {
		return io.ReadAll(s)
	}
	for err == nil {
		_, err = s.ReadFunc(func(data []byte) int {
			data = data[:min(c.piece, len(data))]
			got = append(got, data...)
			return len(data)
		})
	}
	if errors.Is(err, io.EOF) {
		return got, nil
	}
	return got, err
}

func (c *call) runClient(ctx context.Context, f *fake) {
	link, err := f.dial(ctx)
	if err != nil {
		c.update(func() { c.dialErr, c.done = err, true })
		return
	}
	s := streamOf(link)
	c.update(func() { c.client = s; c.addr, _ = link.Addrs() })
	err = errors.Join(c.write(s, c.request), s.CloseWrite())
	got, readErr := c.readAll(s)
	_ = s.Close() // The test may have closed it.
	c.update(func() { c.gotReply, c.err, c.done = got, errors.Join(c.err, err, readErr), true })
}

func (c *call) runServer(s *stream.Stream) {
	<-c.serve
	got, err := c.readAll(s)
	if err == nil {
		err = c.write(s, c.reply)
	}
	err = errors.Join(err, s.Close())
	c.update(func() { c.gotRequest, c.err = got, errors.Join(c.err, err) })
}

// A model is many calls on one endpoint.
type model struct {
	*fake
	calls   []*call
	running sync.WaitGroup
}

var sizes = rapid.OneOf(rapid.IntRange(0, 200), rapid.IntRange(1900, 2200), rapid.IntRange(1, 20<<10), rapid.IntRange(1, 600<<10))

func (m *model) dial(t *rapid.T) {
	offset := 251 * len(m.calls) % 65521
	c := &call{
		request: pattern[offset:][:sizes.Draw(t, "request")], reply: pattern[offset+1:][:sizes.Draw(t, "reply")],
		piece: rapid.SampledFrom([]int{3000, 16 << 10, 40 << 10, 1 << 20}).Draw(t, "piece"), lends: rapid.Bool().Draw(t, "lends"),
		serve: make(chan struct{}), stalled: rapid.IntRange(0, 3).Draw(t, "stalls") == 0,
	}
	if !c.stalled {
		close(c.serve)
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	m.calls = append(m.calls, c)
	m.running.Go(func() { c.runClient(ctx, m.fake) })
}

// acceptAll fails if a connection comes out that no dial has returned.
func (m *model) acceptAll(t *rapid.T) {
	synctest.Wait()
	for link := m.accept(); link != nil; link = m.accept() {
		c := m.callOf(link)
		require.NotNil(t, c, "a connection that nobody has dialed")
		s := streamOf(link)
		c.update(func() { c.server = s })
		m.running.Go(func() { c.runServer(s) })
	}
}

func (m *model) callOf(link *ep.Link) (found *call) {
	_, remote := link.Addrs()
	for _, c := range m.calls {
		c.update(func() {
			if c.addr == remote && c.server == nil {
				found = c
			}
		})
	}
	return found
}

// abort cancels a call's dial, or resets the call at one end.
func (m *model) abort(t *rapid.T) {
	if len(m.calls) == 0 {
		t.Skip("there is no call")
	}
	c := m.calls[rapid.IntRange(max(len(m.calls)-4, 0), len(m.calls)-1).Draw(t, "call")]
	var ends [2]*stream.Stream
	c.update(func() { c.aborted, ends = true, [2]*stream.Stream{c.client, c.server} })
	c.cancel()
	if s := ends[rapid.IntRange(0, 1).Draw(t, "end")]; s != nil {
		abort(s)
	}
}

// settle lets all happen that can, with none of the transport's slow timers.
func (m *model) settle(t *rapid.T) {
	for _, raw := range m.raw {
		raw.Refuse(0)
	}
	for range 50 {
		m.pump()
		m.acceptAll(t)
		time.Sleep(4 * time.Millisecond)
	}
	m.pump()
}

func (c *call) check(t *rapid.T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	require.True(t, bytes.HasPrefix(c.request, c.gotRequest) && bytes.HasPrefix(c.reply, c.gotReply), "wrong bytes")
	if c.stalled {
		return
	}
	require.True(t, c.done, "a call has stalled")
	switch refusal, refused := errors.AsType[*wire.RejectedError](c.dialErr); {
	case refused:
		require.Equal(t, wire.RefusedBacklog, refusal.Kind)
	case !c.aborted:
		require.NoError(t, errors.Join(c.dialErr, c.err))
		require.Equal(t, [2]int{len(c.request), len(c.reply)}, [2]int{len(c.gotRequest), len(c.gotReply)})
	}
}

// Links open, stall, close and are reset in any order, on a fabric that delays,
// reorders and refuses. Each call that nobody aborted must finish whole, beside
// those that are stalled, and the listener must get every place and port back.
func TestLinksSurviveAnyOrderOfOpensAndCloses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, runModel) })
}

func runModel(t *rapid.T) {
	limit := rapid.SampledFrom([]int64{128 << 10, 1 << 30}).Draw(t, "memory")
	m := &model{fake: newFake(t,
		rapid.SampledFrom([]int{0, 128}).Draw(t, "inject"), rapid.SampledFrom([]int{3, 1000}).Draw(t, "backlog"),
		stream.Config{Spin: rapid.SampledFrom([]time.Duration{-1, stream.DefaultSpin}).Draw(t, "spin")},
		func(f *fake) { f.budget.SetLimit(limit) },
	)}
	idle := m.buffersInUse()
	resume := sync.OnceFunc(func() {
		for _, c := range m.calls {
			if c.stalled {
				c.update(func() { c.stalled = false })
				close(c.serve)
			}
		}
	})
	defer m.running.Wait()
	defer m.close()
	defer resume()

	end := func(t *rapid.T) int { return rapid.IntRange(0, 1).Draw(t, "end") }
	few := func(t *rapid.T) int { return rapid.IntRange(1, 12).Draw(t, "n") }
	t.Repeat(map[string]func(*rapid.T){
		"dial": m.dial,
		"burst": func(t *rapid.T) {
			for range few(t) {
				m.dial(t)
			}
		},
		"accept":   m.acceptAll,
		"abort":    m.abort,
		"deliver":  func(t *rapid.T) { m.raw[end(t)].Deliver(few(t), rapid.Bool().Draw(t, "reversed")) },
		"complete": func(t *rapid.T) { m.raw[end(t)].Complete(few(t)) },
		"refuse":   func(t *rapid.T) { m.raw[end(t)].Refuse(few(t)) },
		"pump":     func(*rapid.T) { m.pump() },
		"pause":    func(t *rapid.T) { time.Sleep(rapid.SampledFrom([]time.Duration{1e5, 5e6, 15e7}).Draw(t, "for")) },
		"": func(t *rapid.T) {
			synctest.Wait()
			require.Empty(t, m.Faults())
		},
	})

	for range 2 {
		m.settle(t)
		for _, c := range m.calls {
			c.check(t)
		}
		resume()
	}
	require.Empty(t, m.Faults())
	require.Zero(t, m.reserved.Load(), "places in the backlog")
	require.Zero(t, m.conns(), "ports")
	require.Zero(t, m.endpoints[0].Load()+m.endpoints[1].Load(), "links")

	for range 40 { // The rings shrink.
		time.Sleep(100 * time.Millisecond)
		m.pump()
	}
	require.Equal(t, idle, m.buffersInUse(), "buffers")
	m.close()
	require.Zero(t, m.budget.Buffered.Used(), "charges")
}

// connect returns both ends of a new connection.
func (f *fake) connect(t *testing.T) (client, server *stream.Stream) {
	t.Helper()
	dialed := make(chan *ep.Link, 1)
	go func() {
		link, _ := f.dial(t.Context())
		dialed <- link
	}()
	f.pump()
	link := <-dialed
	require.NotNil(t, link)
	return streamOf(link), streamOf(f.accept())
}

// startWrite returns once a write has ended, or waits for the fabric.
func startWrite(t *testing.T, s *stream.Stream, b []byte) {
	go func() {
		_, err := s.Write(b)
		assert.NoError(t, err)
	}()
	synctest.Wait()
}

func onFake(t *testing.T, test func(*testing.T, *fake), options ...func(*fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 128, 64, stream.Config{Spin: -1}, options...)
		defer f.close()
		test(t, f)
	})
}

func TestShortWriteGoesAheadOfOtherLinksBulkData(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		ping, pong := f.connect(t)
		var sinks []*stream.Stream
		var sources []*stream.Stream
		for range 16 {
			source, sink := f.connect(t)
			sources, sinks = append(sources, source), append(sinks, sink)
		}
		for _, s := range sources {
			startWrite(t, s, pattern[:200<<10])
		}
		startWrite(t, ping, []byte{1})

		ahead := f.raw[0].Queued() // These have left already.
		for messages := 0; pong.Stats().Unread == 0; synctest.Wait() {
			require.LessOrEqual(t, messages, ahead, "it waited behind bulk data")
			messages += f.raw[0].Deliver(1, false)
			f.raw[0].Complete(1)
			f.raw[1].Deliver(1, false)
		}
		f.pump()
		for _, s := range sinks {
			require.Equal(t, 200<<10, s.Stats().Unread)
		}
	})
}

// Each dial of a burst that has queued for an endpoint retires it again, and all hold the shard's lock.
func TestRetiringAgainDoesNotGoThroughTheLinks(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		client, server := f.connect(t)
		opening := f.dialed.request(-1)
		s := newSession(f.sessions, key{provider: fakeProvider})
		s.retire(f.dialed)
		require.ErrorIs(t, opening.err, errAgain)
		assert.Zero(t, testing.AllocsPerRun(10, func() { s.retire(f.dialed) }))
		require.NoError(t, errors.Join(client.Close(), server.Close()))
	})
}

// A partition or a pause can hold a confirmation up, behind which the dialer has written and closed.
func TestLateConfirmationLosesNothing(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		r := f.dialed.request(-1)
		f.pump()
		link, err := f.finish(t.Context(), r)
		require.NoError(t, err)
		_, err = streamOf(link).Write([]byte("hello"))
		require.NoError(t, errors.Join(err, streamOf(link).Close()))
		time.Sleep(25 * time.Second)
		require.Zero(t, f.reserved.Load(), "it still has a place in the backlog")

		f.pump()
		require.EqualValues(t, 1, f.reserved.Load())
		got, err := io.ReadAll(streamOf(f.accept()))
		require.NoError(t, err)
		require.Equal(t, "hello", string(got))
	})
}

func TestLinkThatIsNeverConfirmedFreesItsPort(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		f.forge(1, frame(1, openStep))
		require.Equal(t, 1, f.conns())
		time.Sleep(3 * time.Minute)
		require.Zero(t, f.conns())
		require.Zero(t, f.reserved.Load())
	})
}

func TestPortStaysTakenUntilTheServerCloses(t *testing.T) {
	for _, unread := range []int{0, 1} { // Then the reset is a hang-up, or a frame's flag.
		onFake(t, func(t *testing.T, f *fake) {
			client, server := f.connect(t)
			_, err := server.Write(pattern[:unread])
			require.NoError(t, errors.Join(err, client.SetLinger(-unread)))
			f.pump()
			client.Abandon()
			f.pump()
			_, err = server.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.ECONNRESET)
			require.Equal(t, 1, f.conns())
			require.NoError(t, server.Close())
			require.Zero(t, f.conns())
		})
	}
}

func TestConnectionThatAClosedListenerTurnedDownFreesItsPortOnce(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		f.connect(t)
		f.closed.Store(true)
		_, dropped := f.connect(t)
		require.Equal(t, 1, f.conns())
		dropped.Abandon() // The garbage collector does that.
		require.Equal(t, 1, f.conns())
	})
}

// The server's last reader has been polling, and will not be back.
func TestDialDoesNotWaitForALeaseToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 128, 64, stream.Config{Spin: stream.DefaultSpin})
		defer f.close()
		client, server := f.connect(t)
		buf := make([]byte, 1)
		for range 20 {
			_, err := client.Write(buf)
			require.NoError(t, err)
			f.raw[0].Deliver(1, false)
			_, err = server.Read(buf)
			require.NoError(t, err)
			f.pump()
		}
		abort(server)
		f.dialed.request(-1)
		f.pump()
		require.EqualValues(t, 1, f.reserved.Load(), "the listener has not seen the request")
	})
}

func TestNothingIsSentOnAnEndpointThatEndedWhileDormant(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		time.Sleep(300 * time.Millisecond)
		f.raw[0].Report(nil, ofi.Event{Kind: ofi.Disconnected, Endpoint: f.raw[0].ID()})
		require.Nil(t, f.dialed.request(-1).link)
	})
}

func TestIdleEndpointEndsAfterTensOfSeconds(t *testing.T) {
	onFake(t, func(t *testing.T, f *fake) {
		for range 3 { // Each use starts the time again.
			time.Sleep(20 * time.Second)
			client, server := f.connect(t)
			abort(client)
			abort(server)
			f.pump()
		}
		idleFrom := time.Now()
		<-f.domains[0].Closed()
		<-f.domains[1].Closed()
		require.InDelta(t, 30, time.Since(idleFrom).Seconds(), 2)
	})
}
