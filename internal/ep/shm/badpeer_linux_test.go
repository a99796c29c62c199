package shm_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/control"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The tests' peer is built from docs/protocol.md and the comment in layout.go, and so pins the format too.
const (
	fileSize                                = 64 << 20
	sentAt, receivedAt, returnedAt, sleepAt = 0, 128, 256, 384
	firstRecord, secondRecord               = 512 + 32, 512 + 96
	largeSegment                            = 128 << 10
	jump                                    = 2
	confirm, held, vouched, grant           = 0x83, 0x84, 0x85, 0x86
	patience                                = 30 * time.Second
)

var onShm = fabricnet.Config{Providers: []string{"shm"}}

// A victim is a listener, and a good client's connection to it.
type victim struct {
	ln             net.Listener
	client, server net.Conn
}

func newVictim(t testing.TB) *victim {
	ln, err := (&fabricnet.ListenConfig{Config: onShm}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	v := &victim{ln: ln}
	v.client, err = (&fabricnet.Dialer{Config: onShm}).Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	v.server = v.accept(t)
	t.Cleanup(func() { assert.NoError(t, errors.Join(v.client.Close(), ln.Close())) })
	return v
}

func (v *victim) accept(t testing.TB) net.Conn {
	c, err := v.ln.Accept()
	require.NoError(t, err)
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (v *victim) requireWorks(t testing.TB) {
	t.Helper()
	require.NoError(t, v.server.SetDeadline(time.Now().Add(patience)))
	_, err := v.client.Write([]byte("good"))
	require.NoError(t, err)
	got := make([]byte, 4)
	_, err = io.ReadFull(v.server, got)
	require.NoError(t, err)
	require.Equal(t, "good", string(got))
}

func newMemfd(t testing.TB, size int64, seals int) int {
	fd, err := unix.MemfdCreate("peer", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	require.NoError(t, unix.Ftruncate(fd, size))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	require.NoError(t, err)
	return fd
}

// greet asks for an endpoint of its own, and returns the kind of the answer and the files that came with it.
func (v *victim) greet(t testing.TB, proofPort uint16, files ...int) (socket *net.UnixConn, kind byte, theirs []int) {
	port := v.ln.Addr().(*net.TCPAddr).Port
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprintf("@fabricnet/127.0.0.1/%d", port)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	hello := fmt.Sprintf("FNET\x00\x00\x05\x00\x00\n\x00\x00%s\x00\x00\x00\x00\x00\x00127.0.0.1:0 127.0.0.1:%d", binary.LittleEndian.AppendUint16(nil, proofPort), port)
	_, _, err = socket.WriteMsgUnix([]byte(hello), unix.UnixRights(files...), nil)
	require.NoError(t, err)
	answer, rights := make([]byte, 20), make([]byte, 64)
	_, n, _, _, err := socket.ReadMsgUnix(answer, rights)
	require.NoError(t, err)
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 {
		theirs, _ = unix.ParseUnixRights(&messages[0])
		t.Cleanup(func() { _ = unix.Close(theirs[0]) })
	}
	return socket, answer[4], theirs
}

// A peer has a connection to the victim, and both files mapped.
type peer struct {
	socket      *net.UnixConn
	fds         [2]int
	own, theirs []byte
	conn        net.Conn // the victim's end

	// It has read so many of the victim's messages, but for some frames of the last.
	read   uint64
	readAt int
	frames []byte
}

// newPeer gets in at the TCP port. Its first message, which confirms the link and grants a pool, lies before secondRecord.
func (v *victim) newPeer(t testing.TB) *peer {
	proof, err := control.OS{}.Bind(netip.MustParseAddr("127.0.0.1"))
	require.NoError(t, err)
	defer proof.Close()
	own := newMemfd(t, fileSize, unix.F_SEAL_SHRINK)
	socket, kind, theirs := v.greet(t, proof.Port(), own)
	require.EqualValues(t, 1, kind)
	mapAll := func(fd int) []byte {
		b, err := unix.Mmap(fd, 0, fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Munmap(b) })
		return b
	}
	p := &peer{socket: socket, fds: [2]int{own, theirs[0]}, own: mapAll(own), theirs: mapAll(theirs[0]), readAt: firstRecord}

	require.NoError(t, proof.Connect(t.Context(), v.ln.Addr().(*net.TCPAddr).AddrPort()))
	const nonce = "12345678"
	_, err = proof.WriteNow(slices.Concat(p.awaitFrame(t, held)[4:], []byte(nonce)))
	require.NoError(t, err)
	require.Equal(t, nonce, string(p.awaitFrame(t, vouched)[4:]))
	copy(p.own[firstRecord:], slices.Concat(record(0, 40), frame(confirm, 0, ""), frame(grant, 1<<30, "")))
	p.publish(1)
	p.conn = v.accept(t)
	return p
}

// awaitFrame returns the victim's next frame with the given flags, which must lie in its first segment.
func (p *peer) awaitFrame(t testing.TB, flags byte) []byte {
	for deadline := time.Now().Add(patience); ; {
		for len(p.frames) > 0 {
			frame := p.frames[8:][:binary.LittleEndian.Uint32(p.frames[4:])]
			if p.frames = p.frames[8+len(frame):]; frame[0] == flags {
				return frame
			}
		}
		for word(p.theirs, sentAt).Load() == p.read {
			require.True(t, time.Now().Before(deadline), "no frame has the flags %#x", flags)
			time.Sleep(50 * time.Microsecond)
		}
		p.frames = p.theirs[p.readAt+12:][:binary.LittleEndian.Uint32(p.theirs[p.readAt+4:])]
		p.read, p.readAt = p.read+1, p.readAt+(12+len(p.frames)+63)&^63
	}
}

func word(file []byte, at int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&file[at])) }

// publish sets the count of messages, and rings.
func (p *peer) publish(sent uint64) {
	word(p.own, sentAt).Store(sent)
	_, _ = p.socket.Write([]byte{0}) // The victim may have hung up.
}

func record(flags, value uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, uint64(flags)|uint64(value)<<32), 0)
}

const fin, pooled = 1, 16

// frame returns one of link 0, with the largest window. The value is a step's, or else the bytes that have been read.
func frame(flags uint32, value uint64, payload string) (b []byte) {
	for _, field := range []uint32{0, uint32(12 + len(payload)), flags | 1<<20<<8} {
		b = binary.LittleEndian.AppendUint32(b, field)
	}
	return append(binary.LittleEndian.AppendUint64(b, value), payload...)
}

// message returns a record and one frame.
func message(flags uint32, value uint64, payload string) []byte {
	return append(record(0, uint32(20+len(payload))), frame(flags, value, payload)...)
}

func TestRingFormatIsUnderstood(t *testing.T) {
	p := newVictim(t).newPeer(t)
	const last = fileSize - largeSegment + 1001
	copy(p.own[secondRecord:], message(0, 0, "hello"))
	copy(p.own[secondRecord+64:], record(jump, last))
	copy(p.own[last:], message(fin, 0, ", world"))
	p.publish(3)
	got, err := io.ReadAll(p.conn)
	require.NoError(t, err)
	assert.Equal(t, "hello, world", string(got))

	_, err = p.conn.Write([]byte("hi"))
	require.NoError(t, err)
	assert.EqualValues(t, 3, word(p.theirs, receivedAt).Load())
	assert.EqualValues(t, 1, word(p.theirs, returnedAt).Load())
	assert.Equal(t, "hi", string(p.awaitFrame(t, 0)[12:]))
}

func TestBrokenRingEndsOnlyItsOwnConnections(t *testing.T) {
	const large = 4*largeSegment + 32
	put := func(at int, records ...[]byte) func(*peer) {
		return func(p *peer) {
			copy(p.own[at:], slices.Concat(records...))
			p.publish(2)
		}
	}
	for says, breakIt := range map[string]func(*peer){
		"claims 4294967295 bytes": put(secondRecord, record(0, math.MaxUint32)),
		"its segment has 15732":   put(secondRecord, record(0, 15733)),
		"offset 67108864":         put(secondRecord, record(jump, fileSize)),
		"offset 100,":             put(secondRecord, record(jump, 100)),
		"offset 70000":            put(secondRecord, record(jump, 70_000)),
		"offset 655350":           put(secondRecord, record(jump, 5*largeSegment-10)),
		"segment 0, which it has": put(secondRecord, record(jump, 1000)),
		"stray bytes":             put(secondRecord, record(0, 1)),
		"which no ring can hold":  func(p *peer) { p.publish(1 << 40) },
		"its segment has 0 left":  func(p *peer) { p.publish(1000) },
		"it has read 1 bytes":     put(secondRecord, message(0, 1, "")),
		"two jumps in a row": func(p *peer) {
			copy(p.own[large:], record(jump, secondRecord))
			put(secondRecord, record(jump, large))(p)
		},
		"round in a circle": func(p *peer) {
			for _, at := range [][2]int{{secondRecord - 64, large}, {large, large + largeSegment}, {large + largeSegment, large}} {
				copy(p.own[at[0]+64:], record(jump, uint32(at[1])))
			}
			p.publish(1 << 20)
		},
		"acknowledged 7 messages": func(p *peer) {
			word(p.own, receivedAt).Store(7) // The first message has asked for an acknowledgement.
			p.publish(1)
		},
	} {
		t.Run(says, func(t *testing.T) {
			v := newVictim(t)
			p := v.newPeer(t)
			breakIt(p)
			_, err := p.conn.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.ECONNRESET)
			require.ErrorContains(t, err, says)
			v.requireWorks(t)
		})
	}
}

func TestOnlyMemoryThatCannotFaultIsMapped(t *testing.T) {
	regular, err := os.Create(t.TempDir() + "/file")
	require.NoError(t, err)
	defer regular.Close()
	require.NoError(t, regular.Truncate(fileSize))
	v := newVictim(t)
	for name, files := range map[string][]int{
		"no file":        nil,
		"may shrink":     {newMemfd(t, fileSize, unix.F_SEAL_GROW)},
		"too short":      {newMemfd(t, 4096, unix.F_SEAL_SHRINK)},
		"not writable":   {newMemfd(t, fileSize, unix.F_SEAL_SHRINK|unix.F_SEAL_WRITE)},
		"a regular file": {int(regular.Fd())},
	} {
		_, kind, theirs := v.greet(t, 1, files...)
		assert.Greater(t, kind, byte(1), name)
		assert.Empty(t, theirs, name)
	}
	v.requireWorks(t)
}

func TestPeerCanNeitherResizeNorSealTheOtherFile(t *testing.T) {
	theirs := newVictim(t).newPeer(t).fds[1]
	assert.ErrorIs(t, unix.Ftruncate(theirs, 0), syscall.EPERM)
	assert.ErrorIs(t, unix.Ftruncate(theirs, 2*fileSize), syscall.EPERM)
	_, err := unix.FcntlInt(uintptr(theirs), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
	assert.ErrorIs(t, err, syscall.EPERM)
}

// The peer grants the largest window, claims to be asleep at every turn, and reads neither its ring nor its socket.
func TestPeerThatNeverReadsHoldsOnlyItsShare(t *testing.T) {
	const limit = 8 << 20
	defer fabricnet.SetMemoryLimit(fabricnet.SetMemoryLimit(limit))
	v := newVictim(t)
	p := v.newPeer(t)
	copy(p.own[secondRecord:], message(0, 0, "go"))
	p.publish(2)
	_, err := p.conn.Read(make([]byte, 2))
	total := 0
	for sleep := uint64(1); err == nil && total < 2*limit; sleep++ {
		word(p.own, sleepAt).Store(sleep)
		require.NoError(t, p.conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		var n int
		n, err = p.conn.Write(make([]byte, 1000+sleep%2*9000))
		total += n
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Greater(t, total, limit/4)
	assert.Less(t, fabricnet.ReadMetrics().RegisteredBytes, int64(limit*3/4))
	v.requireWorks(t)
	require.NoError(t, p.conn.Close())
}

// act does what six bytes of a script say, to anything that the peer can reach.
func (p *peer) act(step, script []byte) {
	which, at := int(step[0]>>3&1), int(binary.LittleEndian.Uint32(step[1:]))
	if step[0]&16 == 0 { // Most of what matters lies near the start.
		at %= 2048
	}
	at %= fileSize
	file := [2][]byte{p.own, p.theirs}[which]
	switch step[0] & 7 {
	case 0, 1:
		copy(file[at:], script[:min(len(script), int(step[5]))])
	case 2:
		copy(file[at&^63|32:], record(uint32(step[5]&3), uint32(at)*uint32(step[5])))
	case 3:
		copy(file[at&^63|32:], message(uint32(step[5]>>3), 0, string(make([]byte, int(step[5])*100))))
	case 4:
		word(file, at%512&^7).Store(uint64(step[5]))
	case 5:
		_ = unix.Fallocate(p.fds[which], unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(at), 1<<(step[5]%27))
	case 6:
		_, _, _ = p.socket.WriteMsgUnix(step, unix.UnixRights(p.fds[which]), nil)
	}
	p.publish(word(p.own, sentAt).Load() + uint64(step[0]>>6))
}

// The victim sends and reads bulk data while the peer follows the script. Its connection
// must end once the peer has gone, and its other connection must not notice.
func FuzzPeer(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 200 {
		script := make([]byte, 60)
		_, _ = random.Read(script) // It never fails.
		f.Add(script)
	}
	v := newVictim(f)
	f.Fuzz(func(t *testing.T, script []byte) {
		p := v.newPeer(t)
		require.NoError(t, p.socket.SetWriteDeadline(time.Now().Add(patience)))
		const bulk = 4*largeSegment + 32
		copy(p.own[secondRecord:], record(jump, bulk))
		copy(p.own[bulk:], message(pooled, 0, string(make([]byte, 64<<10))))
		p.publish(2)
		ended := make(chan error, 2)
		go func() {
			_, err := io.Copy(io.Discard, p.conn)
			ended <- err
		}()
		go func() {
			_, err := p.conn.Write(make([]byte, 1<<20))
			ended <- err
		}()
		for script = script[:min(len(script), 600)]; len(script) >= 6; script = script[6:] {
			p.act(script[:6], script[6:])
		}
		v.requireWorks(t)
		require.NoError(t, p.socket.Close())
		for range 2 {
			require.NotErrorIs(t, <-ended, os.ErrDeadlineExceeded)
		}
		require.NoError(t, p.conn.Close())
	})
}
