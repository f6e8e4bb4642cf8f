// SPDX-License-Identifier: MIT
/* A call from its submission to its result. */
#include <stdlib.h>

#include "lib/collectives.h"

/* The call still takes its turn, in the background, or later ones would pair up wrongly. */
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
	err = task_init(&work->task, call, &comm->progress.session);
	if (err && call->catches_up)
		return fail(-err, "%s failed: %s", work->name, last_error());
	if (err)
		return collective_refuse(comm, call, err);
	err = progress_submit(&comm->progress, work, background);
	/* The other ranks must not pair this call with a later one. */
	if (err == -EAGAIN)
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

int weir_wait(struct weir_work *work)
{
	int result;

	if (!work)
		return fail(EINVAL, "work is NULL");
	if (work->result == -EINPROGRESS && progress_is_inherited(work->progress))
		return fail(ENOTCONN, "a call does not survive fork()");
	progress_wait(work);
	result = weir_test(work);
	free(work);
	return result;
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
