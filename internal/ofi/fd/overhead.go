package fd

// WriteOverhead is about what the kernel counts against a socket's room for each write, beyond its bytes.
const WriteOverhead = 1 << 10
