// Package faults tests fabricnet from outside, with real processes, under
// faults and at scale. It holds only tests, which need Linux.
//
// They run on the provider that package testenv picks. On the provider
// "kernel" they check their own expectations against Go's TCP. The flag -short
// suits an emulated machine: counts shrink and time limits stretch.
//
//	go test ./internal/faults
//	go test ./internal/faults -run Soak -soak 20m -seed 7 -timeout 0 -v
//	go test ./internal/faults -run Cycles -cycles 100000 -v
//	go test ./internal/faults -run '^$' -bench .
//
// A test that reads process-wide counters does not run in parallel, unless it
// has a process to itself.
package faults
