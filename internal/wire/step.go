package wire

const (
	// MaxOpening is the most links that a dialer has in handshake, besides an
	// endpoint's first. A larger burst would fill a backlog before Accept could take any.
	MaxOpening = 512
	// MaxSteps is the most steps that may wait for credit when the peer asks for a
	// further one. It is more than an honest peer can cause, having 65,535 ports.
	MaxSteps = 1 << 17
)

// A StepKind is what a step says. It lies where a stream's frame has its flags.
type StepKind uint8

const stepBit = 0x80

// A further link opens in three steps, as a TCP connection does.
const (
	StepHangUp  StepKind = stepBit + iota // It ends a link at any point.
	StepOpen                              // The dialer asks for the link.
	StepAnswer                            // The listener takes it or refuses it.
	StepConfirm                           // The dialer still wants it. A value other than 0 asks for StepQueued.

	// These two let an endpoint in, on its first link.
	StepHeld    // The listener holds the control sockets. The value is its token.
	StepVouched // The token has come on each. The value answers the nonce that came with it, and the body is a [Pass].

	// These three concern an endpoint's pool, and no link. The value is a number of bytes.
	StepGrant  // The pool has so many more, and the window is each stream's share of it.
	StepLoan   // It is a grant that has to be returned if it is not needed.
	StepReturn // The sender gives so many back.

	StepQueued // The link is in the queue for Accept.
)

// A Step is a frame that belongs to no stream.
type Step struct {
	Kind   StepKind
	Window int
	Value  uint64
	Body   string
}

// Answer returns the listener's step for a verdict. A welcome has the dialer's port and the listener's window.
func Answer(verdict Kind, port uint16, window int) Step {
	return Step{Kind: StepAnswer, Window: window, Value: uint64(verdict)<<16 | uint64(port)}
}

// Verdict and Port are those of an answer.
func (s Step) Verdict() Kind { return Kind(s.Value >> 16) }

// Port returns the dialer's port, in an answer.
func (s Step) Port() uint16 { return uint16(s.Value) }

// OfPool reports whether the step concerns the endpoint's pool.
func (s Step) OfPool() bool { return StepGrant <= s.Kind && s.Kind <= StepReturn }

// Len returns the size of the step's frame.
func (s Step) Len() int { return FrameHeaderLen + len(s.Body) }

// Put writes s at the start of b.
func (s Step) Put(b []byte) {
	FrameHeader{uint8(s.Kind), s.Window, s.Value}.Put(b)
	copy(b[FrameHeaderLen:], s.Body)
}

// Step reports false if h is a stream's. It leaves the body out.
func (h FrameHeader) Step() (Step, bool) {
	return Step{Kind: StepKind(h.Flags), Window: h.Window, Value: h.Consumed}, h.Flags&stepBit != 0
}
