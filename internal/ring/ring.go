// Package ring has the rings that hold an endpoint's buffers, and the shared
// pool of registered memory that the buffers come from.
package ring

// A Ring is a first-in, first-out queue. It allocates only to grow, and the
// zero value is empty.
type Ring[T any] struct {
	items   []T // its length is zero or a power of two
	head, n int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.n }

// At returns the i'th item from the front. The pointer is good until the next Push.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) {
	if r.n == len(r.items) {
		items := make([]T, max(2, 2*r.n))
		for i := range r.n {
			items[i] = *r.At(i)
		}
		r.items, r.head = items, 0
	}
	*r.At(r.n) = v
	r.n++
}

// PushFront adds v at the front.
func (r *Ring[T]) PushFront(v T) {
	r.Push(v) // For the room.
	r.PopBack()
	r.head, r.n = (r.head-1)&(len(r.items)-1), r.n+1
	*r.At(0) = v
}

// Pop removes the item at the front, which must exist.
func (r *Ring[T]) Pop() T {
	var zero T
	v := *r.At(0)
	*r.At(0) = zero
	r.head, r.n = (r.head+1)&(len(r.items)-1), r.n-1
	return v
}

// PopBack removes the item at the back, which must exist.
func (r *Ring[T]) PopBack() T {
	var zero T
	r.n--
	v := *r.At(r.n)
	*r.At(r.n) = zero
	return v
}
