package stream

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const twoFrames = 2 * maxFrame

func TestSlowReadersLoansGoBack(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(twoFrames))
		first := p.read(unlockedCopy)
		time.Sleep(loanPeriod - 1)
		require.Equal(t, 2, p.loans())
		time.Sleep(time.Nanosecond)
		require.Zero(t, p.loans())
		requirePattern(t, twoFrames, append(first, p.read(twoFrames-len(first))...))
	})
}

func TestEndedLinksLoansGoBackAtOnce(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(twoFrames))
		require.Equal(t, 2, p.loans())
		p.locked(func() { p.end(syscall.ECONNRESET) })
		require.Zero(t, p.loans())
		requirePattern(t, twoFrames, p.read(twoFrames))
	})
}

func TestTinyFramesCannotHoldThePool(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		const most = maxLoaned/(ring.Headroom+ring.MinBuf) + 1
		p.locked(func() {
			for i := range most + 10 {
				p.put(0, noise[i:i+1])
			}
		})
		require.Equal(t, most, p.loans())
		requirePattern(t, most+10, p.read(most+10))
		assert.Zero(t, p.loans())
	})
}

func TestInboxIsChargedByTheChunkBeyondTheFloor(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.send(0, pattern(wire.Floor))
		require.Zero(t, p.charged())
		p.send(0, pattern(chunkSize+1))
		require.EqualValues(t, 2*chunkSize, p.charged())
		_, err := s.ReadFunc(func([]byte) int {
			p.send(0, pattern(1))
			assert.EqualValues(t, 2*chunkSize, p.charged(), "bytes that are lent count too")
			return 2
		})
		require.NoError(t, err)
		require.EqualValues(t, chunkSize, p.charged())
		p.read(chunkSize)
		require.Zero(t, p.charged())
	})
}
