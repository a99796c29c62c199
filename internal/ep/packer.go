package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// frameOverhead is what precedes the payload of a frame, and all that most steps take.
	frameOverhead = wire.PrefixLen + wire.FrameHeaderLen
	// MinBody is the least room in which Pack is sure to put a frame of a stream. Any step fits [wire.MinReceive].
	MinBody = wire.PrefixLen + minFrame
)

// A packer decides which frames go in each message. Steps come first. Links are served in turn, and
// those with a short frame first, so that no request waits for other links' bulk data.
type packer struct {
	steps       ring.Ring[linkStep]
	short, long ring.Ring[*Link]
	parcelWaits bool   // The last message went ahead of a parcel.
	packed      uint64 // the messages so far
}

type linkStep struct {
	link uint32
	wire.Step
}

func (p *packer) addStep(link uint32, s wire.Step) { p.steps.Push(linkStep{link, s}) }

// add gives l a turn to send. How much it has is seen when that comes.
func (p *packer) add(l *Link) { p.short.Push(l) }

func (p *packer) empty() bool { return p.steps.Len()+p.short.Len()+p.long.Len() == 0 }

func (p *packer) backlog(limit int) int {
	total := frameOverhead * p.steps.Len()
	total += backlogOf(&p.short, limit-total)
	return total + backlogOf(&p.long, limit-total)
}

// backlogOf also drops from the front of the queue the links that have nothing to send.
func backlogOf(queue *ring.Ring[*Link], limit int) (total int) {
	for i := 0; i < queue.Len() && total < limit; {
		pending := (*queue.At(i)).pending()
		if i == 0 && pending == 0 {
			queue.Pop().takeTurn(nil, 0)
			continue
		}
		total += wire.PrefixLen + pending
		i++
	}
	return total
}

func (p *packer) pack(body []byte, limit int) (n int) {
	p.packed++
	for p.steps.Len() > 0 {
		if len(body)-n < wire.PrefixLen+p.steps.At(0).Len() {
			return n
		}
		step := p.steps.Pop()
		wire.PutPrefix(body[n:], step.link, step.Len())
		step.Put(body[n+wire.PrefixLen:])
		n += wire.PrefixLen + step.Len()
	}
	// Short frames leave half of the message to the long ones, or they could starve them.
	for turns := p.short.Len(); turns > 0 && len(body)-n >= MinBody && (p.long.Len() == 0 || n < len(body)/2); turns-- {
		if l := p.short.Pop(); l.pending() > shortFrame {
			p.long.Push(l)
		} else {
			n += l.takeTurn(body[n:], p.packed)
		}
	}
	// A parcel that has waited once already is copied, or steps could starve it.
	waited := p.parcelWaits
	p.parcelWaits = false
	for turns := p.long.Len(); turns > 0 && len(body)-n >= MinBody; turns-- {
		if !waited && n > 0 && (*p.long.At(0)).parcelFits(limit) {
			p.parcelWaits = true
			break
		}
		n += p.long.Pop().takeTurn(body[n:], p.packed)
	}
	return n
}

// parcelIsNext has short frames and parcels take turns.
func (p *packer) parcelIsNext(limit int) bool {
	for p.short.Len() > 0 && (*p.short.At(0)).pending() > shortFrame {
		p.long.Push(p.short.Pop())
	}
	return p.steps.Len() == 0 && (p.short.Len() == 0 || p.parcelWaits) && p.long.Len() > 0 && (*p.long.At(0)).parcelFits(limit)
}

func (p *packer) packParcel() Parcel {
	p.packed++
	p.parcelWaits = false
	return p.long.Pop().takeParcel(p.packed)
}
