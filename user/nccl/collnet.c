// SPDX-License-Identifier: MIT
/* The CollNet's table, and opening a group's communicator on all of its ranks or on none. */
#include <assert.h>
#include <limits.h>
#include <sodium.h>
#include <stdatomic.h>

#include "common/util.h"
#include "common/variable.h"
#include "nccl/agree.h"
#include "nccl/calls.h"
#include "nccl/host.h"

/* NCCL lets a rank wait for another as long as it takes. One that dies is still noticed. */
#define DEFAULT_TIMEOUT_MS UINT_MAX
/* Short, since the ranks have just heard from each other. */
#define DEFAULT_JOIN_TIMEOUT_MS 10000

/* Marks the handle of a rank that is listening. */
#define HANDLE_MARK 0x5765697243303031 /* "WeirC001" */

struct group_handle {
	uint64_t mark;
	uint64_t host_id;
	struct invitation invitation;
	char launch[33]; /* random. The first names the group, so that no two ever mix */
};

static_assert(sizeof(struct group_handle) <= NCCL_HANDLE_BYTES, "NCCL has no room for the handle");

struct group_listener {
	struct listener tcp;
	const struct device *device;
};

/* A program may make dozens of communicators, and each would wait for the same timeout. */
static atomic_bool has_timed_out;

static enum nccl_result collnet_close_listen(void *opened)
{
	struct group_listener *listener = opened;

	if (listener)
		listener_close(&listener->tcp);
	free(listener);
	return NCCL_SUCCESS;
}

static int open_listener(struct group_listener **opened, int index, struct group_handle *handle)
{
	unsigned char bytes[sizeof(handle->launch) / 2];
	struct group_listener *listener;
	const struct device *device;
	int err = devices_find(index, &device);

	if (err)
		return err;
	listener = malloc(sizeof(*listener));
	if (!listener)
		return fail(ENOMEM, "out of memory");
	listener->device = device;
	err = listener_open(&listener->tcp, device);
	if (err) {
		collnet_close_listen(listener);
		return err;
	}
	*handle =
		(struct group_handle){ HANDLE_MARK, weir_host_id(), listener->tcp.invitation, "" };
	randombytes_buf(bytes, sizeof(bytes));
	sodium_bin2hex(handle->launch, sizeof(handle->launch), bytes, sizeof(bytes));
	*opened = listener;
	return 0;
}

/*
 * If this failed, NCCL would leave the other ranks waiting for the handle. So it gives an unmarked
 * one instead, which fails connect() on all of them.
 */
static enum nccl_result collnet_listen(int index, void *given, void **opened)
{
	struct group_listener *listener = NULL;
	struct group_handle handle = { 0 };

	host_result(open_listener(&listener, index, &handle));
	memcpy(given, &handle, sizeof(handle));
	*opened = listener;
	return NCCL_SUCCESS;
}

/*
 * Gives the first handle, counts the ranks that share this one's host, and returns the place of
 * this one's own handle. That need not be its rank: NCCL numbers the nodes by their first GPUs, but
 * orders the handles by the GPUs that are their heads.
 */
static int read_handles(void *handles[], int size, const struct group_listener *own,
			struct group_handle *first, size_t *host_ranks)
{
	const uint64_t host_id = weir_host_id();
	int place = -1;

	for (int i = size - 1; i >= 0; i--) {
		memcpy(first, handles[i], sizeof(*first));
		if (first->mark != HANDLE_MARK)
			return fail(ENOTCONN, "node %d is not listening; its own log says why", i);
		*host_ranks += first->host_id == host_id;
		if (own && !memcmp(first->invitation.secret, own->tcp.invitation.secret,
				   sizeof(first->invitation.secret)))
			place = i;
	}
	return place < 0 ? fail(ENOTCONN, "this node's handle is not among NCCL's") : place;
}

static int prepare(struct weir_comm_opts *opts, const struct group *group)
{
	if (!group)
		return fail(ENOMEM, "out of memory");
	if (has_timed_out)
		return fail(ECANCELED, "an earlier communicator's join has timed out");
	return variable_timeout("WEIR_TIMEOUT", &opts->timeout_ms) ?:
		       variable_timeout("WEIR_JOIN_TIMEOUT", &opts->join_timeout_ms);
}

static int join(struct weir_comm **comm, const struct weir_comm_opts *opts)
{
	/*
	 * NCCL sends whole chunks, whose ends hold whatever was there before. So no element's
	 * result may depend on its neighbours, whatever WEIR_PRECISION says.
	 */
	return weir_comm_open(comm, opts) ?: weir_comm_set_precision(*comm, WEIR_PRECISION_LEVEL);
}

static int open_group(struct group *group, void *handles[], int size, int rank,
		      struct group_listener *listener)
{
	struct group_handle first = { 0 };
	struct weir_comm_opts opts = { .sz = sizeof(opts),
				       .rank = rank,
				       .size = size,
				       .launch = first.launch,
				       .independent = true,
				       .timeout_ms = DEFAULT_TIMEOUT_MS,
				       .join_timeout_ms = DEFAULT_JOIN_TIMEOUT_MS };
	struct agreement agreement;
	const int place = read_handles(handles, size, listener, &first, &opts.host_ranks);
	int err;

	if (place < 0)
		return place;
	err = agreement_open(&agreement, &listener->tcp, listener->device, &first.invitation, place,
			     size);
	err = err ?: agreement_reach(&agreement, prepare(&opts, group));
	err = err ?: agreement_reach(&agreement, join(&group->comm, &opts));
	agreement_close(&agreement);
	if (err == -ETIMEDOUT)
		has_timed_out = true;
	return err;
}

static enum nccl_result collnet_close(void *opened)
{
	struct group *group = opened;

	if (group) {
		calls_cancel(group);
		weir_comm_close(group->comm);
	}
	free(group);
	return NCCL_SUCCESS;
}

/* This is the one call that waits for other ranks: NCCL makes it once, and takes NULL as failure.
 */
static enum nccl_result collnet_connect(void *handles[], int size, int rank, void *listener,
					void **opened)
{
	struct group *group = calloc(1, sizeof(*group));
	const int err = open_group(group, handles, size, rank, listener);

	*opened = err ? NULL : group;
	if (!err) {
		host_log(NCCL_INFORMATION, "CollNet sums through Weir, as node %d of %d", rank,
			 size);
		return NCCL_SUCCESS;
	}
	host_log(NCCL_WARNING, "CollNet is off for this communicator: %s", last_error());
	collnet_close(group);
	/* NCCL closes the listener only after a success. */
	collnet_close_listen(listener);
	return NCCL_SYSTEM_ERROR;
}

static enum nccl_result collnet_dereg_mr(void *group, void *region)
{
	(void)region;
	calls_cancel(group);
	return NCCL_SUCCESS;
}

/* Host memory needs no flush. */
static enum nccl_result collnet_iflush(void *group, void *data, int size, void *region,
				       void **request)
{
	(void)group, (void)data, (void)size, (void)region;
	*request = NULL;
	return NCCL_SUCCESS;
}

const struct nccl_collnet ncclCollNetPlugin_v8 = {
	.name = "Weir",
	.init = devices_init,
	.devices = devices_count,
	.get_properties = devices_describe,
	.listen = collnet_listen,
	.connect = collnet_connect,
	.reduce_support = calls_support,
	.reg_mr = host_register,
	.dereg_mr = collnet_dereg_mr,
	.iallreduce = calls_allreduce,
	.iallgather = calls_allgather,
	.ireducescatter = calls_reduce_scatter,
	.iflush = collnet_iflush,
	.test = calls_test,
	.close_coll = collnet_close,
	.close_listen = collnet_close_listen,
};
