package wire

import "encoding/binary"

// These formats are for two ends that each map the other's area of memory.

const (
	// ReferenceLen is the size of a reference, and of a frame that returns one.
	ReferenceLen = 8

	// MaxReferences is the most that may be out at once.
	MaxReferences = 1 << 14
)

// A Reference names bytes in its sender's area. They stay as they are until the
// receiver returns the reference, as a whole frame on link 0.
type Reference struct{ Offset, Len uint32 }

// Put writes r at the start of b.
func (r Reference) Put(b []byte) {
	binary.LittleEndian.PutUint32(b, r.Offset)
	binary.LittleEndian.PutUint32(b[4:], r.Len)
}

// ParseReference decodes a reference, which must be all of b.
func ParseReference(b []byte) (Reference, error) {
	if len(b) != ReferenceLen {
		return Reference{}, Violation("a reference has %d bytes, and not %d", len(b), ReferenceLen)
	}
	return Reference{binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:])}, nil
}

// In returns the bytes that r names in an area.
func (r Reference) In(area []byte) ([]byte, error) {
	start, end := uint64(r.Offset), uint64(r.Offset)+uint64(r.Len)
	if r.Len == 0 || r.Len > MaxReceive || end > uint64(len(area)) {
		return nil, Violation("it named %d bytes at offset %d of an area of %d", r.Len, r.Offset, len(area))
	}
	return area[start:end:end], nil
}
