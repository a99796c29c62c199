//go:build linux && cgo && !nofabric

#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>

// Later releases keep this interface, under its old symbol versions.
#define FN_API FI_VERSION(1, 17)

static struct {
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_strerror) *strerror;
} lib;

struct handlers {
	struct sigaction of[NSIG];
};

static void save_handlers(struct handlers *h) {
	for (int sig = 1; sig < NSIG; sig++)
		if (sigaction(sig, NULL, &h->of[sig]) != 0)
			h->of[sig].sa_handler = SIG_ERR;
}

// restore_handlers undoes what a library installed. What os/signal did
// meanwhile stays: that is to ignore a signal or to use Go's one handler.
static void restore_handlers(const struct handlers *h) {
	for (int sig = 1; sig < NSIG; sig++) {
		struct sigaction now;
		if (h->of[sig].sa_handler == SIG_ERR || sigaction(sig, NULL, &now) != 0)
			continue;
		if (now.sa_handler != h->of[sig].sa_handler && now.sa_handler != h->of[SIGSEGV].sa_handler &&
		    now.sa_handler != SIG_IGN && now.sa_handler != SIG_DFL)
			sigaction(sig, &h->of[sig], NULL);
	}
}

static const char *open_library(uint32_t *version) {
	static char reason[512];
	void *so = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
	__typeof__(fi_version) *get_version = so ? dlvsym(so, "fi_version", "FABRIC_1.0") : NULL;
	if (!get_version)
		goto fail;
	if ((*version = get_version()) < FN_API)
		return NULL;
	if (!(lib.getinfo = dlvsym(so, "fi_getinfo", "FABRIC_1.3")) ||
	    !(lib.dupinfo = dlvsym(so, "fi_dupinfo", "FABRIC_1.3")) ||
	    !(lib.freeinfo = dlvsym(so, "fi_freeinfo", "FABRIC_1.3")) ||
	    !(lib.fabric = dlvsym(so, "fi_fabric", "FABRIC_1.1")) ||
	    !(lib.strerror = dlvsym(so, "fi_strerror", "FABRIC_1.0")))
		goto fail;

	// The first query loads the providers, which read the environment then.
	struct fi_info *info = NULL;
	if (lib.getinfo(FN_API, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &info) == 0)
		lib.freeinfo(info);
	return NULL;
fail:
	snprintf(reason, sizeof reason, "%s", dlerror());
	return reason;
}

static int has_interpreter(struct dl_phdr_info *program, size_t size, void *found) {
	for (int i = 0; i < program->dlpi_phnum; i++)
		if (program->dlpi_phdr[i].p_type == PT_INTERP)
			*(bool *)found = true;
	return 1; // The first object is the program, so the walk ends here.
}

// fn_is_static reports whether the program runs without the dynamic loader.
bool fn_is_static(void) {
	bool dynamic = false;
	dl_iterate_phdr(has_interpreter, &dynamic);
	return !dynamic;
}

// fn_load returns the loader's complaint, or NULL. A library that is too old
// has only its version read.
const char *fn_load(uint32_t *version) {
	struct handlers handlers;
	if (!fn_extend_environment())
		return "cannot allocate memory";
	save_handlers(&handlers);
	const char *reason = open_library(version);
	restore_handlers(&handlers);
	fn_restore_environment();
	return reason;
}

int fn_getinfo(const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info) {
	return lib.getinfo(FN_API, NULL, service, flags, hints, info);
}

struct fi_info *fn_dupinfo(const struct fi_info *info) { return lib.dupinfo(info); }
void fn_freeinfo(struct fi_info *info) { lib.freeinfo(info); }
int fn_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric) { return lib.fabric(attr, fabric, NULL); }
const char *fn_strerror(int code) { return lib.strerror ? lib.strerror(code) : "unknown"; }

int64_t fn_heap_in_use(void) {
#if __GLIBC_PREREQ(2, 33)
	struct mallinfo2 m = mallinfo2();
#else
	struct mallinfo m = mallinfo();
#endif
	return (int64_t)m.uordblks + (int64_t)m.hblkhd;
}
