package shm

// A mapping is the extents of a file that this process has mapped. Each is mapped when it is
// needed, because under mlockall a mapping takes all its pages at once.
type mapping struct {
	file  File
	bytes [extents][]byte
	total int           // of those bytes
	used  [extents]bool // since the last call of unused
}

// open maps an extent, unless it is mapped already.
func (m *mapping) open(x extent) (err error) {
	if m.bytes[x] == nil {
		m.bytes[x], err = m.file.Map(x.span())
		m.total += len(m.bytes[x])
	}
	return err
}

func (m *mapping) has(x extent) bool { return m.bytes[x] != nil }

// use returns the bytes of a segment whose extent is mapped.
func (m *mapping) use(s segment) []byte {
	x := s.extent()
	m.used[x] = true
	offset, _ := x.span()
	return m.bytes[x][s.offset()-offset:][:s.size():s.size()]
}

// unused lists the mapped extents, other than the base, that nobody has asked for since the last call.
func (m *mapping) unused() (list []extent) {
	for x := extent(1); x < extents; x++ {
		if m.has(x) && !m.used[x] {
			list = append(list, x)
		}
		m.used[x] = false
	}
	return list
}

// size returns the bytes that are mapped.
func (m *mapping) size() int { return m.total }

func (m *mapping) drop(x extent) {
	if m.has(x) {
		m.file.Unmap(m.bytes[x])
		m.total, m.bytes[x] = m.total-len(m.bytes[x]), nil
	}
}

func (m *mapping) close() {
	for x := range extent(extents) {
		m.drop(x)
	}
	m.file.Close()
}
