//go:build linux && cgo && !nofabric && !race

package ofi

// skipDestructors has nothing to do, since Go's own exit runs none.
func skipDestructors() {}
