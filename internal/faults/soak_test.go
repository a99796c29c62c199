//go:build linux

package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

var (
	soakFor  = flag.Duration("soak", 2*time.Second, "how long TestSoak runs")
	soakSeed = flag.Uint64("seed", 1, "seed of TestSoak's choices")
)

// A target is an echo server that the soak will kill.
type target struct {
	*peer
	poor   bool // It may lack the memory for a dial.
	doomed atomic.Bool
}

type soak struct {
	targets [2]atomic.Pointer[target]

	// shortages counts their beginnings and their ends, so it is odd during one.
	shortages atomic.Int64

	bytes, finished, closed, orphaned, outlived, refused, timeouts atomic.Int64
}

// isolateSoak is isolate for as long as the soak takes.
func isolateSoak(t *testing.T) bool {
	if isChild(t) {
		return true
	}
	cmd := isolated(t, *soakFor+3*patience(), nil)
	out, err := cmd.CombinedOutput()
	adoptResult(t, cmd, string(out), err)
	t.Logf("%s", out)
	return false
}

func TestSoak(t *testing.T) {
	if !isolateSoak(t) {
		return
	}
	checkLeaks(t)
	t.Logf("-seed %d", *soakSeed)
	var s soak
	for i := range s.targets {
		s.targets[i].Store(&target{peer: startPeer(t, script{})})
	}

	ctx, stop := context.WithTimeout(t.Context(), *soakFor)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for w := range uint64(count(8, 4)) {
		workers.Go(func() {
			rng := rand.New(rand.NewPCG(*soakSeed, w+1))
			for i := 0; ctx.Err() == nil; i++ {
				if err := s.run(s.plan(rng)); err != nil {
					t.Errorf("worker %d, connection %d: %v", w, i, err)
					stop()
				}
			}
		})
	}

	kills := 0
	for rng, all := rand.New(rand.NewPCG(*soakSeed, 0)), hardships(&s); ctx.Err() == nil; kills++ {
		h := all[rng.IntN(len(all))]
		s.endure(t, rng, h)
		if t.Failed() {
			t.Logf("the last hardship was %s", h.name)
		}
	}
	workers.Wait()
	t.Logf("%d bytes checked; connections: %d finished, %d closed early, %d lost to %d kills, %d outlived their sender; %d dials failed in shortages; %d deadlines expired; %d failovers",
		s.bytes.Load(), s.finished.Load(), s.closed.Load(), s.orphaned.Load(), kills, s.outlived.Load(), s.refused.Load(), s.timeouts.Load(), sumOf(ownMetrics().Failovers))
	if s.finished.Load() == 0 {
		t.Error("no transfer finished")
	}
}

// endure replaces a server during a hardship, so that dials need new endpoints then.
// A sender also writes and ends during it.
func (s *soak) endure(t *testing.T, rng *rand.Rand, h hardship) {
	fresh := startTarget(t, rng)
	depart := s.prepareDeparture(t, rng)
	if h.shortage {
		s.shortages.Add(1)
		defer s.shortages.Add(1)
	}
	end := h.begin(t, rng, fresh.peer)
	defer end()
	old := s.targets[rng.IntN(len(s.targets))].Swap(fresh)
	old.doomed.Store(true)
	old.kill(t)
	over := time.Now().Add(time.Duration(rng.Int64N(int64(stretch(time.Second)))))
	depart()
	time.Sleep(time.Until(over))
}

// prepareDeparture connects a sender, which a shortage might prevent later. The
// function that it returns has the sender write and end without Close, and
// checks that everything arrives.
func (s *soak) prepareDeparture(t *testing.T, rng *rand.Rand) (depart func()) {
	ln := testenv.Listen(t)
	defer ln.Close()
	sc := script{Role: leaving, Addr: ln.Addr().String(), Dials: 1 + rng.IntN(scaled(4, 2)), Cued: true}
	sc.Size = 1 + rng.IntN(1<<(8+rng.IntN(count(14, 11))))
	sc.Piece = 1 + sc.Size>>rng.IntN(10)
	sc.Ending = []ending{byExit, byKill, byCloseWrite}[rng.IntN(3)]
	sender := startPeer(t, sc)
	conns := make([]*fabricnet.Conn, sc.Dials)
	for i := range conns {
		conns[i] = accept(t, ln)
	}
	return func() {
		sender.cue(t)
		require.NoError(t, repeat(len(conns), len(conns), func(i int) error {
			defer conns[i].Close()
			if got := readTally(conns[i]); !slices.Contains(sc.Ending.tallies(sc.Size), got) {
				return fmt.Errorf("%d bytes in pieces of %d, and %v: got %s", sc.Size, sc.Piece, sc.Ending, got)
			}
			s.bytes.Add(int64(sc.Size))
			s.outlived.Add(1)
			return nil
		}))
		requireEnded(t, sender, sc.Ending)
	}
}

// A plan is one connection's life. It is drawn whole, so that timing does not
// change the plans that a seed gives.
type plan struct {
	target, seed int
	size, piece  int
	closeAt      int           // bytes to read before an early Close, or -1
	reset        bool          // that Close discards
	deadline     time.Duration // for each call, which is repeated if it expires
}

func (s *soak) plan(rng *rand.Rand) plan {
	p := plan{target: rng.IntN(len(s.targets)), seed: rng.Int(), closeAt: -1, deadline: patience()}
	p.size = rng.IntN(1 << rng.IntN(count(24, 20)))
	p.piece = 1 + p.size>>rng.IntN(12)
	if rng.IntN(4) == 0 {
		p.closeAt, p.reset = rng.IntN(p.size+1), rng.IntN(2) == 0
	}
	if rng.IntN(4) == 0 {
		p.deadline = time.Microsecond << rng.IntN(12)
	}
	return p
}

var errHang = errors.New("no progress")

// run returns an error for whatever even a killed peer does not excuse.
func (s *soak) run(p plan) error {
	to := s.targets[p.target].Load()
	before := s.shortages.Load()
	conn, err := tryDial(testenv.Config(), to.addr)
	if err == nil {
		err = s.transfer(conn, p)
	} else if to.poor || before%2 == 1 || s.shortages.Load() != before {
		s.refused.Add(1)
		time.Sleep(time.Millisecond) // A program would not dial again at once.
		return nil
	}
	switch {
	case err == nil && p.closeAt < 0:
		s.finished.Add(1)
	case err == nil:
		s.closed.Add(1)
	case !to.doomed.Load(), errors.Is(err, errDamaged), errors.Is(err, errHang), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%+v: %w", p, err)
	default:
		s.orphaned.Add(1)
	}
	return nil
}

func (s *soak) transfer(conn *fabricnet.Conn, p plan) (err error) {
	c := impatient{conn, p.deadline, &s.timeouts}
	out, in := flow{seed: p.seed}, flow{seed: p.seed}
	written := background(func() error {
		for out.done < p.size {
			if err := out.write(c, min(p.piece, p.size-out.done)); err != nil {
				return err
			}
		}
		return c.CloseWrite()
	})

	if p.closeAt < 0 {
		err = in.finish(c, p.size)
	} else if err = in.read(c, p.closeAt); err == nil && p.reset {
		err = c.SetLinger(0)
	}
	s.bytes.Add(int64(in.done))
	err = errors.Join(err, c.Close())
	if werr := <-written; !errors.Is(werr, net.ErrClosed) {
		err = errors.Join(err, werr)
	}
	return err
}

// An impatient connection lets its deadlines expire, and carries on from there.
type impatient struct {
	*fabricnet.Conn
	deadline time.Duration
	timeouts *atomic.Int64
}

func (c impatient) Read(p []byte) (int, error) { return c.persist(c.SetReadDeadline, c.Conn.Read, p) }
func (c impatient) Write(p []byte) (int, error) {
	return c.persist(c.SetWriteDeadline, c.Conn.Write, p)
}

func (c impatient) persist(setDeadline func(time.Time) error, call func([]byte) (int, error), p []byte) (int, error) {
	for d, start := c.deadline, time.Now(); time.Since(start) < patience(); d = min(2*d, patience()) {
		if err := setDeadline(time.Now().Add(d)); err != nil {
			return 0, err
		}
		n, err := call(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		c.timeouts.Add(1)
		if n > 0 {
			return n, nil
		}
	}
	return 0, errHang
}
