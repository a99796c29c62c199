// This library stands in for libfabric, and passes calls on to the one at REAL.
// It plays efa and cxi on tcp;ofi_rxm, with the rules that their source gives
// them. A file in the directory HOME asks for a fault. It never frees its wrappers.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

struct rules {
	const char *name, *adapters[2];
	int mr_mode;
	bool silent_wait_fd;   // It has a wait descriptor that a message need not make readable.
	bool opens_shm;        // Each endpoint opens one of shm's too, unless only FI_REMOTE_COMM is asked for.
	bool has_stray_errors; // They go to the endpoint's event queue, or else it aborts.
	bool needs_cache;      // It would register each message without, so here it has no domain.
	size_t packet;         // A receive queue holds packets of this size, and not messages.
};

static const struct rules played[] = {
	{"efa", {"efa_0-rdm", "efa_1-rdm"}, FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR,
	 .silent_wait_fd = true, .opens_shm = true, .has_stray_errors = true, .packet = 8 << 10},
	{"cxi", {"cxi0", "cxi1"}, FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .silent_wait_fd = true, .needs_cache = true},
};
static const struct rules no_rules;

static const struct rules *rules_of(const char *provider) {
	for (size_t i = 0; provider && i < sizeof played / sizeof *played; i++)
		if (strcmp(provider, played[i].name) == 0)
			return &played[i];
	return &no_rules;
}

static _Noreturn void die(const char *why) {
	fprintf(stderr, "stand-in: %s\n", why);
	abort();
}

static struct {
	__typeof__(fi_version) *version;
	__typeof__(fi_strerror) *strerror;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
} real;

// at_load is the environment as a thread has it that is in getenv during the load.
static struct {
	char **array, **copy;
	size_t size;
	bool cache;
} at_load;

__attribute__((constructor)) static void load(void) {
	size_t n = 0;
	while (environ[n])
		n++;
	at_load.array = environ;
	at_load.size = (n + 1) * sizeof *environ;
	at_load.copy = memcpy(malloc(at_load.size), environ, at_load.size);
	const char *monitor = getenv("FI_MR_CACHE_MONITOR");
	at_load.cache = !monitor || strcmp(monitor, "disabled") != 0;
	if (!getenv("IPATH_NO_BACKTRACE"))
		die("nothing keeps the PSM libraries from taking over signals");

	void *so = dlopen(REAL, RTLD_NOW | RTLD_LOCAL);
	if (!so)
		die(dlerror());
	real.version = dlvsym(so, "fi_version", "FABRIC_1.0");
	real.strerror = dlvsym(so, "fi_strerror", "FABRIC_1.0");
	real.fabric = dlvsym(so, "fi_fabric", "FABRIC_1.1");
	real.getinfo = dlvsym(so, "fi_getinfo", "FABRIC_1.3");
	real.dupinfo = dlvsym(so, "fi_dupinfo", "FABRIC_1.3");
	real.freeinfo = dlvsym(so, "fi_freeinfo", "FABRIC_1.3");
}

static void check_environment(void) {
	if (memcmp(at_load.array, at_load.copy, at_load.size) != 0)
		die("the environment has changed under a thread that was reading it");
	if (getenv("IPATH_NO_BACKTRACE"))
		die("the settings for the load have stayed in the environment");
}

uint32_t fi_version(void) { return real.version(); }
const char *fi_strerror(int code) { return real.strerror(code); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return real.dupinfo(info); }
void fi_freeinfo(struct fi_info *info) { real.freeinfo(info); }

static void rename_to(char **field, const char *name) {
	free(*field);
	*field = strdup(name);
}

// carrier is the real provider's info behind the played ones.
static struct fi_info *carrier;

static int find_carrier(uint32_t version, const struct fi_info *hints) {
	if (__atomic_load_n(&carrier, __ATOMIC_ACQUIRE))
		return 0;
	struct fi_info *found, *asked = real.dupinfo(hints);
	rename_to(&asked->fabric_attr->prov_name, "tcp;ofi_rxm");
	int ret = real.getinfo(version, "127.0.0.1", NULL, FI_SOURCE, asked, &found);
	real.freeinfo(asked);
	if (ret == 0)
		__atomic_store_n(&carrier, found, __ATOMIC_RELEASE);
	return ret;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
	       struct fi_info **list) {
	const struct rules *rules = rules_of(hints ? hints->fabric_attr->prov_name : NULL);
	if (!rules->name)
		return real.getinfo(version, node, service, flags, hints, list);
	if (rules->opens_shm && (hints->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) != FI_REMOTE_COMM)
		die("the hints let the provider open an shm endpoint of its own");
	if (rules->mr_mode & ~hints->domain_attr->mr_mode || find_carrier(version, hints) != 0)
		return -FI_ENODATA;
	for (int i = 0; i < 2; i++, list = &(*list)->next) {
		*list = real.dupinfo(carrier);
		rename_to(&(*list)->fabric_attr->prov_name, rules->name);
		rename_to(&(*list)->domain_attr->name, rules->adapters[i]);
		(*list)->domain_attr->mr_mode = rules->mr_mode;
	}
	return 0;
}

// A state is shared by the objects of one fabric, of which a domain has its own.
struct state {
	const struct rules *rules;
	struct fid_eq *eq; // the endpoint's
	size_t queue_size;
	bool queue_failed;
	struct fi_cq_err_entry failed; // It waits for fi_cq_readerr, if its err is set.
};

// A wrapper lies before a copy of a table of operations, some of which are replaced.
struct wrapper {
	struct state *state;
	void *real;
};

// Every table starts with its size, which later releases have raised.
static void *wrap(void *table, struct state *state) {
	size_t size = *(size_t *)table;
	struct wrapper *w = calloc(1, sizeof *w + size + sizeof(struct fi_ops_domain));
	*w = (struct wrapper){state, table};
	return memcpy(w + 1, table, size);
}

#define WRAP(table, state) ((table) = wrap(table, state))
#define STATE(table) (((struct wrapper *)(table))[-1].state)
#define INNER(table) ((__typeof__(table))((struct wrapper *)(table))[-1].real)

enum { PROTECTION_ERROR = 4 }; // IBV_WC_LOC_PROT_ERR

static bool is_asked_for(const char *fault) { return unlink(fault) == 0; }

static void report_stray_error(struct fid_eq *eq) {
	const uint64_t as_error = 1ULL << 60; // Providers use this flag among themselves.
	struct fi_eq_err_entry e[2] = {{.err = FI_EIO}}; // Later releases read more.
	if (!eq || fi_eq_write(eq, FI_NOTIFY, e, sizeof *e, as_error) != sizeof *e)
		die("an error belongs to no operation, and no event queue takes it");
}

static ssize_t read_queue(struct fid_cq *cq, void *buf, size_t count) {
	struct state *s = STATE(cq->ops);
	s->queue_failed = s->queue_failed || is_asked_for(HOME "/queue-fails");
	if (s->queue_failed)
		return -FI_EOVERRUN;
	if (s->rules->has_stray_errors && is_asked_for(HOME "/stray-error"))
		report_stray_error(s->eq);
	if (s->failed.err)
		return -FI_EAVAIL;
	ssize_t n = INNER(cq->ops)->read(cq, buf, count);
	if (n <= 0 || !is_asked_for(HOME "/operation-fails"))
		return n;
	// This is how verbs reports whatever an adapter has to say.
	const struct fi_cq_msg_entry *first = buf;
	s->failed = (struct fi_cq_err_entry){
		.op_context = first->op_context, .flags = first->flags, .err = FI_EIO, .prov_errno = PROTECTION_ERROR};
	return -FI_EAVAIL;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
	struct state *s = STATE(cq->ops);
	if (!s->failed.err)
		return INNER(cq->ops)->readerr(cq, entry, flags);
	*entry = s->failed;
	s->failed.err = 0;
	return 1;
}

static const char *explain(struct fid_cq *cq, int prov_errno, const void *data, char *buf, size_t len) {
	if (prov_errno != PROTECTION_ERROR)
		return INNER(cq->ops)->strerror(cq, prov_errno, data, buf, len);
	return strncpy(buf, "local protection error", len);
}

static int give_silent_fd(struct fid *cq, int command, void *arg) {
	if (command != FI_GETWAIT)
		return INNER(cq->ops)->control(cq, command, arg);
	*(int *)arg = eventfd(0, EFD_CLOEXEC);
	return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
	struct state *s = STATE(domain->ops);
	int ret = INNER(domain->ops)->cq_open(domain, attr, cq, context);
	if (ret)
		return ret;
	WRAP((*cq)->ops, s)->read = read_queue;
	(*cq)->ops->readerr = read_error;
	(*cq)->ops->strerror = explain;
	if (s->rules->silent_wait_fd)
		WRAP((*cq)->fid.ops, s)->control = give_silent_fd;
	return 0;
}

static int bind_endpoint(struct fid *ep, struct fid *to, uint64_t flags) {
	struct state *s = STATE(ep->ops);
	if (to->fclass != FI_CLASS_EQ)
		return INNER(ep->ops)->bind(ep, to, flags);
	s->eq = (struct fid_eq *)to;
	return s->rules->has_stray_errors ? 0 : -FI_ENOSYS;
}

// A peer may have 32 messages under way, and efa stalls if their packets do not fit.
static ssize_t post_receive(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, void *context) {
	struct state *s = STATE(ep->msg);
	if (s->rules->packet && 32 * (len / s->rules->packet + 1) > s->queue_size)
		die("the receive queue is too short for the packets of the messages");
	return INNER(ep->msg)->recv(ep, buf, len, desc, from, context);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
	struct state *s = STATE(domain->ops);
	struct fi_info *inner = real.dupinfo(carrier);
	inner->tx_attr->size = info->tx_attr->size;
	inner->rx_attr->size = s->queue_size = info->rx_attr->size;
	int ret = INNER(domain->ops)->endpoint(domain, inner, ep, context);
	real.freeinfo(inner);
	if (ret)
		return ret;
	WRAP((*ep)->fid.ops, s)->bind = bind_endpoint;
	WRAP((*ep)->msg, s)->recv = post_receive;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
	struct state *s = STATE(fabric->ops);
	if (s->rules->needs_cache && !at_load.cache)
		return -FI_EOPNOTSUPP;
	int ret = INNER(fabric->ops)->domain(fabric, s->rules->name ? carrier : info, domain, context);
	if (ret)
		return ret;
	WRAP((*domain)->ops, s)->cq_open = open_queue;
	if (s->rules->name)
		(*domain)->ops->endpoint = open_endpoint;
	return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
	check_environment();
	struct state *s = calloc(1, sizeof *s);
	s->rules = rules_of(attr->prov_name);
	int ret = real.fabric(s->rules->name ? carrier->fabric_attr : attr, fabric, context);
	if (ret == 0)
		WRAP((*fabric)->ops, s)->domain = open_domain;
	return ret;
}
