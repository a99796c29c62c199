// Package progress drives libfabric's queues and the shared rings: it decides who polls, for how
// long, and who is woken. It knows nothing of messages.
//
// A [Shard] is one domain with one lock and at most one goroutine. Each of its
// endpoints is a [Member] and holds a [Slot], through which it asks for
// flushes and timers. A [Set] is the shards of one host.
//
// The shard's lock guards the shard, its members and all that they carry, which
// find it through a [Home]. No user code runs under it. docs/architecture.md has the order of
// the locks, and who notices a completion.
package progress
