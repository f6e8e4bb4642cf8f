// SPDX-License-Identifier: MIT
/* The public calls: they join the protocol to the socket and the clock. */
#include <sodium.h>
#include <sys/eventfd.h>

#include "common/error.h"
#include "common/util.h"
#include "lib/heartbeat.h"
#include "lib/member.h"
#include "lib/reduce.h"

struct weir_comm {
	struct link link;
	struct session session;
	struct window window;
	struct reduce reduce;
	struct heartbeat heartbeat;
	int abort_fd; /* wakes a waiting call */
	uint64_t now; /* of the batch being received */

	/* After a failure in mid-call the slots are out of step, for good. */
	int failure;
	char failure_text[ERROR_LEN];
};

static void free_comm(struct weir_comm *comm)
{
	reduce_free(&comm->reduce);
	window_free(&comm->window);
	link_close(&comm->link);
	close_fd(&comm->abort_fd);
	free(comm);
}

static int start(struct weir_comm *comm, const struct options *options)
{
	int err;

	comm->link.fd = -1;
	comm->abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (comm->abort_fd < 0)
		return fail_errno("cannot make an eventfd");
	err = link_open(&comm->link, &options->box);
	err = err ?: member_join(&comm->link, options, &comm->session);
	if (err)
		return err;

	err = window_init(&comm->window, &comm->session, options->timeout_ms);
	err = err ?: reduce_init(&comm->reduce, &comm->window);
	err = err ?: heartbeat_start(&comm->heartbeat, &comm->link, &comm->session);
	if (err)
		member_leave(&comm->link, &comm->session);
	return err;
}

int weir_comm_open(struct weir_comm **comm, const struct weir_comm_opts *opts)
{
	struct options options;
	int err;

	if (!comm)
		return fail(EINVAL, "comm is NULL");
	*comm = NULL;
	err = options_resolve(&options, opts);
	if (!err) {
		*comm = calloc(1, sizeof(**comm));
		err = *comm ? start(*comm, &options) : fail(ENOMEM, "out of memory");
	}
	sodium_memzero(&options, sizeof(options));
	if (err && *comm) {
		free_comm(*comm);
		*comm = NULL;
	}
	return err;
}

int weir_comm_rank(const struct weir_comm *comm)
{
	return comm ? (int)comm->session.rank : fail(EINVAL, "comm is NULL");
}

int weir_comm_size(const struct weir_comm *comm)
{
	return comm ? (int)comm->session.size : fail(EINVAL, "comm is NULL");
}

static void receive(void *context, void *packet, size_t length)
{
	struct weir_comm *comm = context;

	reduce_receive(&comm->reduce, packet, length, comm->now);
}

static void send_queued(struct weir_comm *comm)
{
	struct iovec packets[LINK_BATCH];
	size_t count;

	while ((count = window_take(&comm->window, packets, LINK_BATCH, comm->now)))
		link_send(&comm->link, packets, count);
}

static int drive(struct weir_comm *comm)
{
	bool received = false;

	while (!comm->heartbeat.aborted) {
		int err;

		send_queued(comm);
		if (!received)
			link_wait(&comm->link, comm->abort_fd, window_deadline(&comm->window));
		comm->now = now_ns();
		received = link_receive(&comm->link, receive, comm);
		if (reduce_is_done(&comm->reduce))
			return 0;
		err = window_tick(&comm->window, comm->now);
		if (err)
			return err;
	}
	return fail(ECANCELED, "rank %u aborted the job", comm->session.rank);
}

static int finish_call(struct weir_comm *comm)
{
	comm->failure = drive(comm);
	if (comm->failure)
		memcpy(comm->failure_text, last_error(), ERROR_LEN);
	return comm->failure;
}

static int run_call(struct weir_comm *comm, const struct call *call)
{
	int err;

	comm->now = now_ns();
	/* The last call had a bad argument, and returned without waiting for the other ranks. */
	if (!reduce_is_done(&comm->reduce)) {
		window_start_call(&comm->window, comm->now);
		if (finish_call(comm))
			return comm->failure;
	}
	err = reduce_start(&comm->reduce, call, comm->now);
	if (err) {
		send_queued(comm);
		return err;
	}
	return finish_call(comm) ?: reduce_outcome(&comm->reduce);
}

int weir_allreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type, enum weir_op op)
{
	const struct call call = { in, out, count, type, op };
	uint64_t environment;
	int err;

	if (!comm)
		return fail(EINVAL, "comm is NULL");
	if (link_is_inherited(&comm->link))
		return fail(ENOTCONN,
			    "a communicator does not survive fork(); open one in the child");
	if (comm->failure)
		return fail(-comm->failure, "an earlier call failed: %s", comm->failure_text);
	environment = codec_enter();
	err = run_call(comm, &call);
	codec_leave(environment);
	return err ? fail(-err, "allreduce failed: %s", last_error()) : 0;
}

const char *weir_last_error(void)
{
	return last_error();
}

void weir_comm_abort(struct weir_comm *comm)
{
	int saved = errno;

	if (!comm || link_is_inherited(&comm->link))
		return;
	heartbeat_abort(&comm->heartbeat);
	eventfd_write(comm->abort_fd, 1);
	errno = saved;
}

void weir_comm_close(struct weir_comm *comm)
{
	if (!comm)
		return;
	heartbeat_stop(&comm->heartbeat);
	if (!link_is_inherited(&comm->link))
		member_leave(&comm->link, &comm->session);
	free_comm(comm);
}
