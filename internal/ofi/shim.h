// libfabric's calls are mostly inline functions and macros, which cgo cannot
// call. These wrappers add only what has to share a thread or a cgo call.

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#if !__has_include(<rdma/fabric.h>)
#error "fabricnet needs libfabric's headers: install libfabric-dev or libfabric-devel, or build with -tags nofabric"
#endif

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

enum { FN_BATCH = 64, FN_CM_DATA = 256 };

// fn_completion has the layout of the Go type Completion.
struct fn_completion {
	int32_t op;
	uint32_t len;
	int32_t code, provider_code;
	bool recv;
};

// Addresses are integers here so that cgo has no pointers to check.
struct fn_post {
	uintptr_t buf, len, desc, context;
};

struct fn_event {
	uint32_t kind; // FI_CONNREQ, FI_CONNECTED, FI_SHUTDOWN, or 0 for an error
	int32_t code, provider_code;
	uintptr_t fid;
	struct fi_info *info;
	size_t len;
	uint8_t data[FN_CM_DATA];
};

bool fn_extend_environment(void);
void fn_restore_environment(void);
bool fn_is_static(void);
const char *fn_load(uint32_t *version);
int fn_getinfo(const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info);
struct fi_info *fn_dupinfo(const struct fi_info *info);
void fn_freeinfo(struct fi_info *info);
int fn_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric);
const char *fn_strerror(int code);
int64_t fn_heap_in_use(void);

int fn_enable(struct fid_ep *ep);
void *fn_map(size_t size);
int fn_poll(uintptr_t cq, uintptr_t contexts, size_t ops, struct fn_completion *out, size_t max);
int fn_event(struct fid_eq *eq, struct fn_event *out);
int fn_trywait(struct fid_fabric *fabric, struct fid_cq *cq, struct fid_eq *eq);
int fn_recv(uintptr_t ep, fi_addr_t from, const struct fn_post *posts, int n);
struct fn_sent {
	int received, ret;
};
struct fn_sent fn_send(uintptr_t ep, fi_addr_t from, const struct fn_post *receives, int n, fi_addr_t peer, struct fn_post post, bool inject);
