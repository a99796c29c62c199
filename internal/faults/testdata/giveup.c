// Preloaded, this makes Soft-RoCE give up on a cut link, as an adapter does. libfabric
// asks for seven retries, which Soft-RoCE alone takes to mean for ever.
#include <dlfcn.h>

// The retry count is the fifth byte after the pointer with which struct rdma_conn_param begins.
enum { retry_count_at = sizeof(void *) + 4 };

int rdma_connect(void *id, unsigned char *conn_param)
{
	int (*next)(void *, void *) = dlsym(dlopen("librdmacm.so.1", RTLD_LAZY), "rdma_connect");
	conn_param[retry_count_at] = 1;
	return next(id, conn_param);
}
