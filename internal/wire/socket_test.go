package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSecretHasItsDocumentedLayout(t *testing.T) {
	const encoded = "\x01\x02\x03\x04\x05\x06\x07\x08\x09\x00\x00\x00\x00\x00\x00\x00"
	s := Secret{Token: 0x0807060504030201, Nonce: 9}
	assert.Equal(t, encoded, string(s.Bytes()))
	got, ok := ParseSecret([]byte(encoded))
	assert.True(t, ok)
	assert.Equal(t, s, got)
	_, ok = ParseSecret([]byte(encoded[:SecretLen-1]))
	assert.False(t, ok)
}

const framesNotice = "\x02\x03\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08abc"

func TestNoticeHasItsDocumentedLayout(t *testing.T) {
	assert.Equal(t, []NoticeKind{1, 2, 3, 4, 5, 6, 7, 8, 9}, []NoticeKind{
		NoticeSpill, NoticeFrames, NoticeMark, NoticeEnd, NoticeReceived, NoticeLost, NoticeMoved, NoticeAsleep, NoticeSent,
	})
	got, size, err := NextNotice([]byte(framesNotice + "the next"))
	require.NoError(t, err)
	assert.Equal(t, Notice{NoticeFrames, 0x0807060504030201, []byte("abc")}, got)
	assert.Equal(t, len(framesNotice), size)
}

func TestMalformedNoticeIsAViolationBeforeItsBodyHasCome(t *testing.T) {
	for what, b := range map[string][NoticeLen]byte{
		"kind 0, with 0 bytes":      {},
		"kind 10, with 1 bytes":     {10, 1},
		"kind 2, with 262165 bytes": Notice{Kind: NoticeFrames, Body: make([]byte, MaxNoticeBody+1)}.Head(),
	} {
		_, _, err := NextNotice(b[:])
		assertViolation(t, err, "its control socket has a notice of "+what)
	}
}

func FuzzNotice(f *testing.F) {
	f.Add([]byte(framesNotice))
	f.Add(dirty(NoticeLen))
	f.Fuzz(func(t *testing.T, b []byte) {
		n, size, err := NextNotice(b)
		if err != nil || size == 0 {
			require.Zero(t, size)
			return
		}
		head := n.Head()
		require.Equal(t, b[:size], append(head[:], n.Body...))
		for _, part := range []int{NoticeLen - 1, size - 1} {
			_, size, err := NextNotice(b[:part])
			require.NoError(t, err)
			require.Zero(t, size, "a part of a notice has to wait for the rest")
		}
	})
}
