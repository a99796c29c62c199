//go:build linux && cgo && !nofabric && race

package ofi

/*
#include <stdlib.h>
#include <unistd.h>

static void exit_now(int status, void *unused) { _exit(status); }
static void fn_skip_destructors(void) { on_exit(exit_now, NULL); }
*/
import "C"

// skipDestructors has the process end as it does without the race detector. That
// leaves through C's exit, whose destructors would free libfabric under running shards.
func skipDestructors() { C.fn_skip_destructors() }
