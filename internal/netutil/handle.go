package netutil

// A Handle lets the library's other packages get at what is inside one of the API's types. Embedded
// there under a name that is not exported, it adds nothing to the API.
type Handle[T any] struct{ inside T }

// NewHandle returns the handle for inside.
func NewHandle[T any](inside T) Handle[T] { return Handle[T]{inside} }

func (h Handle[T]) open() T { return h.inside }

// Inside takes a value that embeds a Handle[T].
func Inside[T any](v any) T { return v.(interface{ open() T }).open() }
