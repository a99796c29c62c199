//go:build linux && cgo && !nofabric

#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
	pthread_t thread;
	uintptr_t page_size;
	struct sigaction before;
	volatile sig_atomic_t faulted;
} guard;

// on_bus_error puts a private page where the file could not get one, so that the
// provider runs on to the end of its call. Other threads' faults are Go's.
static void on_bus_error(int sig, siginfo_t *info, void *context) {
	if (pthread_equal(pthread_self(), guard.thread) && info->si_code == BUS_ADRERR) {
		void *page = (void *)((uintptr_t)info->si_addr & ~(guard.page_size - 1));
		if (mmap(page, guard.page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page) {
			guard.faulted = 1;
			return;
		}
	}
	if (guard.before.sa_flags & SA_SIGINFO) {
		guard.before.sa_sigaction(sig, info, context);
		return;
	}
	sigaction(SIGBUS, &guard.before, NULL); // The fault repeats, and gets what it would have.
}

// fn_enable_sparse is fn_enable for a provider that creates a sparse file and
// writes to it in the same call. Only one thread may be in it, or in fn_endpoint.
int fn_enable_sparse(struct fid_ep *ep) {
	guard.thread = pthread_self();
	guard.page_size = sysconf(_SC_PAGESIZE);
	guard.faulted = 0;
	struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
	sigfillset(&ours.sa_mask);
	if (sigaction(SIGBUS, NULL, &guard.before) != 0 || sigaction(SIGBUS, &ours, NULL) != 0)
		return -errno;
	int ret = fn_enable(ep);
	sigaction(SIGBUS, &guard.before, NULL);
	return guard.faulted ? -FI_ENOSPC : ret;
}
