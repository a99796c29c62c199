//go:build linux && cgo && !nofabric

// libfabric takes some settings only from the environment, as it loads. setenv and
// unsetenv would free and shift the array under other threads' getenv. So these
// functions point environ at another array, and neither change nor free one that
// a thread may have seen. Only one thread may be in them.

#define _GNU_SOURCE
#include "shim.h"

#include <string.h>
#include <unistd.h>

static const struct {
	const char *name;
	char *entry;
	const char *unless; // a file whose presence rules the setting out
} settings[] = {
#define SETTING(name, value, ...) {name, name "=" value, __VA_ARGS__}
	// The PSM libraries take over signals as they load.
	SETTING("IPATH_NO_BACKTRACE", "1"),
	SETTING("HFI_NO_BACKTRACE", "1"),
	// A registration cache patches libc, and keeps freed rings pinned. But without
	// one, cxi would call its driver for each message.
	SETTING("FI_MR_CACHE_MONITOR", "disabled", "/sys/class/cxi"),
	// ofi_rxm sizes its queues for this many peers, and ours have one.
	SETTING("FI_UNIVERSE_SIZE", "16"),
};
enum { SETTINGS = sizeof settings / sizeof *settings };

static char **original, **extended;

static size_t length(char **env) {
	size_t n = 0;
	while (env && env[n])
		n++;
	return n;
}

static bool equal(char **a, char **b) {
	size_t n = length(a);
	return n == length(b) && (n == 0 || memcmp(a, b, n * sizeof *a) == 0);
}

static bool is_ours(const char *entry) {
	for (int i = 0; i < SETTINGS; i++)
		if (entry == settings[i].entry)
			return true;
	return false;
}

// programs_part copies the entries that are not ours, and leaves room for those.
static char **programs_part(char **env) {
	size_t n = length(env), kept = 0;
	char **copy = calloc(n + SETTINGS + 1, sizeof *copy);
	for (size_t i = 0; copy && i < n && env[i]; i++)
		if (!is_ours(env[i]))
			copy[kept++] = env[i];
	return copy;
}

static void publish(char **env) { __atomic_store_n(&environ, env, __ATOMIC_RELEASE); }

// fn_extend_environment adds the settings that the user has not made. It reports
// false if it is out of memory.
bool fn_extend_environment(void) {
	original = environ;
	char **env = programs_part(original);
	if (!env)
		return false;
	size_t n = length(env);
	for (int i = 0; i < SETTINGS; i++)
		if (!getenv(settings[i].name) && !(settings[i].unless && access(settings[i].unless, F_OK) == 0))
			env[n++] = settings[i].entry;

	// A load that fails is tried again at each dial, and must not leak each time.
	if (extended && equal(env, extended))
		free(env);
	else
		extended = env;
	publish(extended);
	return true;
}

// fn_restore_environment takes the settings out again, and keeps what the program
// has set meanwhile.
void fn_restore_environment(void) {
	char **now = environ, **env = programs_part(now);
	if (!env)
		return; // The settings do no harm.
	// A setenv that has replaced our array may have freed the original.
	if (now == extended && equal(env, original)) {
		free(env);
		env = original;
	}
	publish(env);
}
