package stream

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// spoilPool overwrites the buffers of full frames that have been given back.
func (p *script) spoilPool() {
	p.locked(func() {
		_, free := p.shard.Pool().Count()
		for range free {
			b := p.shard.Pool().Borrow(maxFrame)
			clear(b.Bytes)
			defer b.Release()
		}
	})
}

const twoFrames = 2 * maxFrame

func TestSlowReadersLoansGoBack(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(twoFrames))
		first := p.read(unlockedCopy)
		time.Sleep(loanPeriod - 1)
		require.Equal(t, 2, p.loans())
		time.Sleep(time.Nanosecond)
		require.Zero(t, p.loans())
		p.spoilPool()
		requirePattern(t, twoFrames, append(first, p.read(twoFrames-len(first))...))
	})
}

func TestEndedLinksLoansGoBackAtOnce(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(twoFrames))
		require.Equal(t, 2, p.loans())
		p.locked(func() { p.end(syscall.ECONNRESET) })
		require.Zero(t, p.loans())
		p.spoilPool()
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
