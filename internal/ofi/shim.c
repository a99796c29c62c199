//go:build linux && cgo && !nofabric

#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

// IBV_WC_RETRY_EXC_ERR: the adapter gave up on an unreachable peer.
enum { IBV_RETRIES_EXCEEDED = 12 };

int fn_enable(struct fid_ep *ep) {
	errno = EIO; // verbs returns -errno, which not every driver sets when it fails.
	return fi_enable(ep);
}

// fn_map goes through libc, where a registration cache can see it.
void *fn_map(size_t size) {
	void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (p == MAP_FAILED)
		return NULL;
	madvise(p, size, MADV_DONTFORK);
	return p;
}

// op_of never follows the pointer, which may be null or stale.
static int32_t op_of(void *context, uintptr_t contexts, size_t ops) {
	uintptr_t op = ((uintptr_t)context - contexts) / sizeof(struct fi_context2);
	return op < ops ? (int32_t)op : -1;
}

static bool is_empty(ssize_t ret) { return ret == 0 || ret == -FI_EAGAIN || ret == -FI_EINTR; }

// fn_poll returns the number of completions, or the queue's own error.
int fn_poll(uintptr_t queue, uintptr_t contexts, size_t ops, struct fn_completion *out, size_t max) {
	struct fid_cq *cq = (struct fid_cq *)queue;
	struct fi_cq_msg_entry entries[FN_BATCH];
	if (max > FN_BATCH)
		max = FN_BATCH;

	errno = 0; // The tcp provider misreads an end of file after a stale EAGAIN.
	ssize_t n = fi_cq_read(cq, entries, max);
	for (ssize_t i = 0; i < n; i++) {
		bool recv = entries[i].flags & FI_RECV;
		out[i] = (struct fn_completion){
			.op = op_of(entries[i].op_context, contexts, ops), .len = recv ? entries[i].len : 0, .recv = recv};
	}
	if (n != -FI_EAVAIL)
		return is_empty(n) ? 0 : n;

	for (n = 0; (size_t)n < max; n++) {
		struct fi_cq_err_entry e = {0};
		ssize_t ret = fi_cq_readerr(cq, &e, 0);
		if (ret <= 0)
			return n > 0 || is_empty(ret) ? n : ret;
		if (e.err == FI_EIO && e.prov_errno == IBV_RETRIES_EXCEEDED)
			e.err = FI_ETIMEDOUT;
		out[n] = (struct fn_completion){.op = op_of(e.op_context, contexts, ops),
						.code = e.err ? abs(e.err) : FI_EIO,
						.provider_code = e.prov_errno,
						.recv = e.flags & FI_RECV};
	}
	return n;
}

int fn_event(struct fid_eq *eq, struct fn_event *out) {
	union {
		struct fi_eq_cm_entry entry;
		uint8_t bytes[sizeof(struct fi_eq_cm_entry) + FN_CM_DATA];
	} buf = {0};
	uint32_t kind;

	errno = 0; // As in fn_poll.
	ssize_t n = fi_eq_read(eq, &kind, &buf, sizeof buf, 0);
	if (is_empty(n))
		return 0;
	*out = (struct fn_event){0};
	if (n > 0) {
		out->kind = kind;
		out->fid = (uintptr_t)buf.entry.fid;
		out->info = kind == FI_CONNREQ ? buf.entry.info : NULL;
		out->len = (size_t)n > sizeof buf.entry ? n - sizeof buf.entry : 0;
		memcpy(out->data, buf.entry.data, out->len);
		return 1;
	}
	if (n != -FI_EAVAIL) { // verbs reports a failed rdma_connect this way.
		out->code = -n;
		return 1;
	}

	// With no buffer to copy to, the provider lends its own until the next read.
	struct fi_eq_err_entry e = {0};
	if (fi_eq_readerr(eq, &e, 0) <= 0)
		return 0;
	out->code = e.err ? abs(e.err) : FI_EIO;
	out->provider_code = e.prov_errno;
	out->fid = (uintptr_t)e.fid;
	if (e.err_data) {
		out->len = e.err_data_size < FN_CM_DATA ? e.err_data_size : FN_CM_DATA;
		memcpy(out->data, e.err_data, out->len);
	}
	return 1;
}

int fn_trywait(struct fid_fabric *fabric, struct fid_cq *cq, struct fid_eq *eq) {
	struct fid *fids[2];
	int n = 0;
	if (cq)
		fids[n++] = &cq->fid;
	if (eq)
		fids[n++] = &eq->fid;
	errno = 0; // As in fn_poll.
	return fi_trywait(fabric, fids, n);
}

// fn_recv returns how many it posted, or the error if that is none.
int fn_recv(uintptr_t ep, fi_addr_t from, const struct fn_post *posts, int n) {
	for (int i = 0; i < n; i++) {
		const struct fn_post *p = &posts[i];
		ssize_t ret = fi_recv((struct fid_ep *)ep, (void *)p->buf, p->len, (void *)p->desc, from, (void *)p->context);
		if (ret)
			return i ? i : ret;
	}
	return n;
}

// fn_send first posts n receives. It returns how many of those it has posted, and the first error.
struct fn_sent fn_send(uintptr_t handle, fi_addr_t from, const struct fn_post *receives, int n, fi_addr_t peer, struct fn_post p, bool inject) {
	struct fid_ep *ep = (struct fid_ep *)handle;
	for (int i = 0; i < n; i++) {
		int ret = fn_recv(handle, from, &receives[i], 1);
		if (ret < 0)
			return (struct fn_sent){i, ret};
	}
	if (inject)
		return (struct fn_sent){n, fi_inject(ep, (void *)p.buf, p.len, peer)};
	return (struct fn_sent){n, fi_send(ep, (void *)p.buf, p.len, (void *)p.desc, peer, (void *)p.context)};
}
