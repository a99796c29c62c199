package wire

import "encoding/binary"

const (
	// StepLen is the size of a frame that holds a step.
	StepLen = 4

	// MaxOpening is the most links that a dialer has in handshake, besides an
	// endpoint's first. A larger burst would fill a backlog before Accept could take any.
	MaxOpening = 512
	// MaxSteps is the most steps that may wait for credit when a further link is
	// asked for. It is more than an honest peer can cause, having 65,535 ports.
	MaxSteps = 1 << 17
)

// A StepKind is what a step says.
type StepKind uint8

// A link on a shared endpoint opens in three steps, as a TCP connection does.
const (
	// StepHangUp ends a link at any point. It is a frame of no bytes.
	StepHangUp  StepKind = iota
	StepOpen             // The dialer asks for the link.
	StepAnswer           // The listener takes it or refuses it.
	StepConfirm          // The dialer still wants it.
)

// A Step is a frame that opens or ends a link.
type Step struct {
	Kind    StepKind
	Verdict Kind   // of an answer: Welcome, or the refusal
	Port    uint16 // the dialer's, in a welcome
	// MinWindow is set in a welcome if the link starts with [MinWindow].
	MinWindow bool
}

// minWindowBit shares a byte with the kind.
const minWindowBit = 0x80

// Put writes s at the start of b, which has StepLen bytes or more, and returns its size.
func (s Step) Put(b []byte) int {
	if s.Kind == StepHangUp {
		return 0
	}
	b[0], b[1] = byte(s.Kind), byte(s.Verdict)
	if s.MinWindow {
		b[0] |= minWindowBit
	}
	binary.LittleEndian.PutUint16(b[2:], s.Port)
	return StepLen
}

// ParseStep reports false if the frame is no step of a link's handshake.
func ParseStep(frame []byte) (Step, bool) {
	if len(frame) != StepLen {
		return Step{}, false
	}
	s := Step{
		Kind: StepKind(frame[0] &^ minWindowBit), MinWindow: frame[0]&minWindowBit != 0,
		Verdict: Kind(frame[1]), Port: binary.LittleEndian.Uint16(frame[2:]),
	}
	switch s.Kind {
	case StepOpen, StepConfirm:
		return s, true
	case StepAnswer:
		return s, s.Verdict > Welcome || s.Verdict == Welcome && s.Port != 0
	}
	return s, false
}
