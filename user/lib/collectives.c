// SPDX-License-Identifier: MIT
/* The public collectives, blocking and not, and a call's way from its submission to its result. */
#include "lib/collectives.h"

int collective_refuse(struct weir_comm *comm, const struct call *call, int err)
{
	const struct call invalid = { .type = TYPE_COUNT };
	struct weir_work *work = calloc(1, sizeof(*work));
	char why[ERROR_LEN];

	memcpy(why, last_error(), sizeof(why));
	if (work) {
		task_init(&work->task, &invalid, &comm->progress.session);
		work->detached = true;
	}
	if (!work || progress_submit(&comm->progress, work, true)) {
		free(work);
		weir_comm_abort(comm);
	}
	return fail(-err, "%s failed: %s", call_name(call), why);
}

static int submit(struct weir_comm *comm, struct call *call, struct weir_work *work,
		  bool background)
{
	int err;

	call->precision = comm->precision;
	work->name = call_name(call);
	work->detached = false;
	work->cut = NULL;
	err = task_init(&work->task, call, &comm->progress.session);
	if (err && call->catches_up)
		return fail(-err, "%s failed: %s", work->name, last_error());
	if (err)
		return collective_refuse(comm, call, err);
	err = flows_submit(&comm->flows, work, background);
	/* Without a thread or memory this call gets no turn, and later ones would pair up wrongly.
	 */
	if (err == -EAGAIN || err == -ENOMEM)
		weir_comm_abort(comm);
	return err;
}

int weir_test(const struct weir_work *work)
{
	int result;

	if (!work)
		return fail(EINVAL, "work is NULL");
	result = work->result;
	if (result == -EINPROGRESS)
		return fail(EINPROGRESS, "the %s has not finished", work->name);
	return result ? fail(-result, "%s", work->error) : 0;
}

static int check_waitable(const struct weir_work *work)
{
	if (!work)
		return fail(EINVAL, "work is NULL");
	if (work->result == -EINPROGRESS && progress_is_inherited(work->progress))
		return fail(ENOTCONN, "a call does not survive fork()");
	return 0;
}

int weir_wait(struct weir_work *work)
{
	int result = check_waitable(work);

	if (result)
		return result;
	progress_wait(work);
	result = weir_test(work);
	free(work);
	return result;
}

int weir_wait_for(struct weir_work *work, unsigned int timeout_ms)
{
	int err = check_waitable(work);

	if (err)
		return err;
	progress_wait_for(work, timeout_ms);
	return weir_test(work);
}

int weir_comm_defer_starts(struct weir_comm *comm)
{
	if (!comm)
		return fail(EINVAL, "comm is NULL");
	comm->progress.defers_starts = true;
	return 0;
}

int collective_run(struct weir_comm *comm, struct call call)
{
	struct weir_work work;
	int err = comm_check(comm) ?: submit(comm, &call, &work, false);

	if (err)
		return err;
	progress_wait(&work);
	return weir_test(&work);
}

int collective_start(struct weir_comm *comm, struct call call, struct weir_work **started)
{
	struct weir_work *work;
	int err = comm_check(comm);

	if (started)
		*started = NULL;
	if (err)
		return err;
	if (!started)
		return collective_refuse(comm, &call, fail(EINVAL, "work is NULL"));
	work = malloc(sizeof(*work));
	if (!work)
		return collective_refuse(comm, &call, fail(ENOMEM, "out of memory"));
	err = submit(comm, &call, work, true);
	if (err)
		free(work);
	else
		*started = work;
	return err;
}

static struct call describe(enum weir_collective collective, const void *in, void *out,
			    size_t count, enum weir_type type, enum weir_op op, int root)
{
	return (struct call){ in, out, count, type, op, .collective = collective, .root = root };
}

static struct call allreduce(const struct weir_comm *comm, const void *in, void *out, size_t count,
			     enum weir_type type, enum weir_op op)
{
	struct call call = describe(WEIR_COLLECTIVE_ALLREDUCE, in, out, count, type, op, 0);

	call.quorum = comm && comm->uses_quorum && (unsigned int)op <= WEIR_AVG;
	return call;
}

int weir_allreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type, enum weir_op op)
{
	return collective_run(comm, allreduce(comm, in, out, count, type, op));
}

int weir_iallreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		    enum weir_type type, enum weir_op op, struct weir_work **work)
{
	return collective_start(comm, allreduce(comm, in, out, count, type, op), work);
}

int weir_reduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		enum weir_type type, enum weir_op op, int root)
{
	return collective_run(comm,
			      describe(WEIR_COLLECTIVE_REDUCE, in, out, count, type, op, root));
}

int weir_ireduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		 enum weir_type type, enum weir_op op, int root, struct weir_work **work)
{
	return collective_start(
		comm, describe(WEIR_COLLECTIVE_REDUCE, in, out, count, type, op, root), work);
}

int weir_reduce_scatter(struct weir_comm *comm, const void *in, void *out, size_t count,
			enum weir_type type, enum weir_op op)
{
	return collective_run(
		comm, describe(WEIR_COLLECTIVE_REDUCE_SCATTER, in, out, count, type, op, 0));
}

int weir_ireduce_scatter(struct weir_comm *comm, const void *in, void *out, size_t count,
			 enum weir_type type, enum weir_op op, struct weir_work **work)
{
	return collective_start(
		comm, describe(WEIR_COLLECTIVE_REDUCE_SCATTER, in, out, count, type, op, 0), work);
}

int weir_allgather(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type)
{
	return collective_run(
		comm, describe(WEIR_COLLECTIVE_ALLGATHER, in, out, count, type, WEIR_SUM, 0));
}

int weir_iallgather(struct weir_comm *comm, const void *in, void *out, size_t count,
		    enum weir_type type, struct weir_work **work)
{
	return collective_start(
		comm, describe(WEIR_COLLECTIVE_ALLGATHER, in, out, count, type, WEIR_SUM, 0), work);
}

int weir_broadcast(struct weir_comm *comm, void *buffer, size_t count, enum weir_type type,
		   int root)
{
	return collective_run(comm, describe(WEIR_COLLECTIVE_BROADCAST, buffer, buffer, count, type,
					     WEIR_SUM, root));
}

int weir_ibroadcast(struct weir_comm *comm, void *buffer, size_t count, enum weir_type type,
		    int root, struct weir_work **work)
{
	return collective_start(
		comm,
		describe(WEIR_COLLECTIVE_BROADCAST, buffer, buffer, count, type, WEIR_SUM, root),
		work);
}

int weir_barrier(struct weir_comm *comm)
{
	return collective_run(comm, (struct call){ .collective = WEIR_COLLECTIVE_BARRIER });
}

int weir_ibarrier(struct weir_comm *comm, struct weir_work **work)
{
	return collective_start(comm, (struct call){ .collective = WEIR_COLLECTIVE_BARRIER }, work);
}
