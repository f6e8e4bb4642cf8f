// SPDX-License-Identifier: MIT
/* The network that carries all of NCCL's traffic between nodes that is not summed by Weir. */
#include <assert.h>

#include "common/util.h"
#include "nccl/host.h"
#include "nccl/link.h"
#include "nccl/tcp.h"

/* These clouds limit each flow's rate. NCCL's own sockets take the same shapes there. */
static const struct cloud {
	long pci_vendor;
	unsigned int threads, streams_per_thread;
} clouds[] = {
	{ 0x1d0f, 2, 8 }, /* Amazon */
	{ 0x1ae0, 4, 1 }, /* Google */
};

struct net_handle {
	struct invitation invitation;
	struct link_shape shape;
	/* NCCL calls connect() with the same copy of a handle until it succeeds. */
	struct dialer dialer;
	struct link *link;
};

static_assert(sizeof(struct net_handle) <= NCCL_HANDLE_BYTES, "NCCL has no room for the handle");

struct net_listener {
	struct listener tcp;
	struct link_shape shape;
};

static struct link_shape choose_shape(const struct device *device)
{
	const long vendor = device_number(device, "device/vendor");
	struct cloud usual = { .streams_per_thread = 1 };
	unsigned int threads, each;

	for (size_t i = 0; i < ARRAY_SIZE(clouds); i++)
		if (clouds[i].pci_vendor == vendor)
			usual = clouds[i];
	threads = host_number("NCCL_SOCKET_NTHREADS", usual.threads, LINK_MOST_THREADS);
	each = host_number("NCCL_NSOCKS_PERTHREAD", usual.streams_per_thread, LINK_MOST_STREAMS);
	if (!threads || !each)
		return (struct link_shape){ 0 };
	return (struct link_shape){ threads, threads * MIN(each, LINK_MOST_STREAMS / threads) };
}

static enum nccl_result net_close_listen(void *opened)
{
	struct net_listener *listener = opened;

	if (listener)
		listener_close(&listener->tcp);
	free(listener);
	return NCCL_SUCCESS;
}

static enum nccl_result net_listen(int index, void *handle, void **opened)
{
	struct net_listener *listener;
	const struct device *device;
	int err = devices_find(index, &device);

	if (err)
		return host_result(err);
	listener = malloc(sizeof(*listener));
	if (!listener)
		return host_result(fail(ENOMEM, "out of memory"));
	listener->shape = choose_shape(device);
	err = listener_open(&listener->tcp, device) ?:
		      listener_expect(&listener->tcp, 1 + listener->shape.further_streams);
	if (err) {
		net_close_listen(listener);
		return host_result(err);
	}
	memcpy(handle, &(struct net_handle){ listener->tcp.invitation, .shape = listener->shape },
	       sizeof(struct net_handle));
	*opened = listener;
	return NCCL_SUCCESS;
}

static int dial_streams(struct net_handle *handle, int index)
{
	const struct device *device;
	int fd = devices_find(index, &device);

	if (fd)
		return fd;
	handle->link = handle->link ?: link_new(handle->shape, true);
	if (!handle->link)
		return fail(ENOMEM, "out of memory");
	do
		fd = dialer_dial(&handle->dialer, device, &handle->invitation,
				 link_streams(handle->link));
	while (fd >= 0 && !link_add_stream(handle->link, fd));
	return MIN(fd, 0);
}

static enum nccl_result net_connect(int index, void *given, void **sender, void **offload)
{
	struct net_handle handle;
	int err;

	(void)offload;
	/* To NCCL a handle is an array of bytes, which need not be aligned. */
	memcpy(&handle, given, sizeof(handle));
	err = dial_streams(&handle, index);
	*sender = err ? NULL : handle.link;
	if (err && err != -EINPROGRESS)
		link_free(handle.link);
	if (err != -EINPROGRESS)
		handle.link = NULL;
	memcpy(given, &handle, sizeof(handle));
	return host_result(err == -EINPROGRESS ? 0 : err);
}

static enum nccl_result net_accept(void *opened, void **receiver, void **offload)
{
	struct net_listener *listener = opened;
	const int err = listener_gather(&listener->tcp);

	(void)offload;
	*receiver = NULL;
	if (err)
		return host_result(err == -EINPROGRESS ? 0 : err);
	*receiver = link_new(listener->shape, false);
	if (!*receiver)
		return host_result(fail(ENOMEM, "out of memory"));
	for (unsigned int i = 0; i < listener->tcp.count; i++)
		link_add_stream(*receiver, take_fd(&listener->tcp.streams[i]));
	return NCCL_SUCCESS;
}

/* After an abort, NCCL frees its buffers between this and closing the link. */
static enum nccl_result net_dereg_mr(void *link, void *region)
{
	(void)region;
	link_cancel(link);
	return NCCL_SUCCESS;
}

/* Tags only tell apart the messages of a grouped receive, and the devices offer none. */
static enum nccl_result net_isend(void *link, void *data, int size, int tag, void *region,
				  void **request)
{
	(void)tag, (void)region;
	*request = link_post(link, data, size);
	return NCCL_SUCCESS;
}

static enum nccl_result net_irecv(void *link, int count, void **data, int *sizes, int *tags,
				  void **regions, void **request)
{
	(void)tags, (void)regions;
	if (count != 1)
		return host_result(fail(EINVAL, "%d receives cannot be grouped", count));
	*request = link_post(link, data[0], sizes[0]);
	return NCCL_SUCCESS;
}

/* Host memory needs no flush. */
static enum nccl_result net_iflush(void *link, int count, void **data, int *sizes, void **regions,
				   void **request)
{
	(void)link, (void)count, (void)data, (void)sizes, (void)regions;
	*request = NULL;
	return NCCL_SUCCESS;
}

static enum nccl_result net_test(void *request, int *done, int *sizes)
{
	uint32_t size = 0;
	const int err = link_test(request, &size);

	*done = !err;
	if (!err && sizes)
		sizes[0] = (int)size;
	return host_result(err == -EINPROGRESS ? 0 : err);
}

static enum nccl_result net_close(void *link)
{
	link_free(link);
	return NCCL_SUCCESS;
}

const struct nccl_net ncclNetPlugin_v8 = {
	.name = "Weir",
	.init = devices_init,
	.devices = devices_count,
	.get_properties = devices_describe,
	.listen = net_listen,
	.connect = net_connect,
	.accept = net_accept,
	.reg_mr = host_register,
	.dereg_mr = net_dereg_mr,
	.isend = net_isend,
	.irecv = net_irecv,
	.iflush = net_iflush,
	.test = net_test,
	.close_send = net_close,
	.close_recv = net_close,
	.close_listen = net_close_listen,
};
