package transport

import (
	"io"
	"math"
)

// A Copier is a connection's part in [io.Copy]. A copy has two ends that can fail, so its
// errors come wrapped with the addresses of the end that did.
type Copier interface {
	// CopyFrom and CopyTo report false, and do nothing, if they know no better way than
	// Write and Read for that reader or writer.
	CopyFrom(io.Reader) (n int64, handled bool, err error)
	CopyTo(io.Writer) (n int64, handled bool, err error)
	// RelayTo copies limit bytes at most to another connection, on any provider.
	RelayTo(to Conn, limit int64) (int64, error)
	// Sink returns the connection as the end of another's RelayTo.
	Sink() Sink
}

// A Sink takes bytes without blocking, and waits without holding any. So a
// source can show it the registered memory that other connections are waiting for.
type Sink interface {
	// WriteNow writes what it can. After it has written nothing, AwaitRoom is called.
	WriteNow([]byte) (int, error)
	AwaitRoom() error
}

// NoLimit is the limit of a copy that goes on until EOF.
const NoLimit = math.MaxInt64

// Limit is [io.LimitReader], but leaves r bare if it can, since a LimitedReader hides r's WriteTo.
func Limit(r io.Reader, limit int64) io.Reader {
	if limit == NoLimit {
		return r
	}
	return io.LimitReader(r, limit)
}

// Unlimit is the reverse of Limit. The caller reads source directly, and tells took how much.
func Unlimit(r io.Reader) (source io.Reader, limit int64, took func(n int64)) {
	if limited, ok := r.(*io.LimitedReader); ok {
		return limited.R, limited.N, func(n int64) { limited.N -= n }
	}
	return r, NoLimit, func(int64) {}
}
