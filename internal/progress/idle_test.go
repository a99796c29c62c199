package progress

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// goDormant returns within the time that a program's check for goroutines allows.
func (m *member) goDormant(t *testing.T) {
	t.Helper()
	m.locked(func() { m.slot.SetActive(false) })
	time.Sleep(300 * time.Millisecond)
	m.locked(func() { require.NotNil(t, m.shard.sleeper.dormant) })
}

func TestDormantShardServesAMemberThatIsActiveAgain(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		for range 3 {
			m.goDormant(t)
			m.locked(func() { m.slot.SetActive(true) })
			woken := m.park(0)
			m.complete(0)
			require.Zero(t, timeTo(woken))
		}
	})
}

func TestDormantShardRunsTimersOnTime(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.goDormant(t)
		m.locked(func() { m.timer.By(m.shard.Now() + time.Millisecond) })
		time.Sleep(2 * time.Millisecond)
		m.locked(func() {
			require.Equal(t, []string{"tick"}, m.calls)
			require.NotNil(t, m.shard.sleeper.dormant)
		})
	})
}

func TestDormantShardLooksForEventsEverMoreRarely(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.goDormant(t)
		before := m.count(Wakeups)
		m.raw.Report(nil, ofi.Event{Kind: ofi.Disconnected, Endpoint: m.raw.ID()})
		time.Sleep(time.Second)
		m.locked(func() { require.Equal(t, []string{"event"}, m.calls) })
		time.Sleep(29 * time.Second)
		synctest.Wait()
		require.Less(t, m.count(Wakeups)-before, int64(10))
	})
}
