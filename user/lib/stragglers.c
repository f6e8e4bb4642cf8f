// SPDX-License-Identifier: MIT
/* The public sums that may go ahead without stragglers, and that say who contributed. */
#include "lib/base/sized.h"
#include "lib/collectives.h"

static struct call quorum_sum(const void *in, void *out, size_t count, enum weir_type type,
			      enum weir_op op, struct weir_coverage *coverage)
{
	return (struct call){ in, out, count, type, op, .quorum = true, .coverage = coverage };
}

static int check_coverage(const struct weir_comm *comm, const struct call *call)
{
	if (comm->progress.session.size > WEIR_MAX_RANKS)
		return fail(EINVAL, "only a job of up to %d ranks can say who contributed",
			    WEIR_MAX_RANKS);
	return call->coverage ?
		       sized_check(call->coverage, sizeof(*call->coverage), "weir_coverage") :
		       0;
}

static int take_partitions(struct call *call, const struct weir_partitions *partitions)
{
	int err = sized_check_opts(partitions, sizeof(*partitions), "weir_partitions");

	if (err)
		return err;
	call->parts = partitions->in;
	call->partitions = partitions->count;
	return call->parts ? 0 : fail(EINVAL, "the list of partitions is NULL");
}

/* Checks the arguments that only these calls have. partitions is read only if the sum is coded. */
static int prepare(struct weir_comm *comm, struct call *call, bool coded,
		   const struct weir_partitions *partitions)
{
	int err = comm_check(comm);

	if (err)
		return err;
	err = check_coverage(comm, call) ?: coded ? take_partitions(call, partitions) : 0;
	return err ? collective_refuse(comm, call, err) : 0;
}

static int start(struct weir_comm *comm, struct call call, bool coded,
		 const struct weir_partitions *partitions, struct weir_work **work)
{
	if (work)
		*work = NULL;
	return prepare(comm, &call, coded, partitions) ?: collective_start(comm, call, work);
}

int weir_allreduce_quorum(struct weir_comm *comm, const void *in, void *out, size_t count,
			  enum weir_type type, enum weir_op op, struct weir_coverage *coverage)
{
	struct call call = quorum_sum(in, out, count, type, op, coverage);

	return prepare(comm, &call, false, NULL) ?: collective_run(comm, call);
}

int weir_iallreduce_quorum(struct weir_comm *comm, const void *in, void *out, size_t count,
			   enum weir_type type, enum weir_op op, struct weir_coverage *coverage,
			   struct weir_work **work)
{
	return start(comm, quorum_sum(in, out, count, type, op, coverage), false, NULL, work);
}

int weir_allreduce_coded(struct weir_comm *comm, const struct weir_partitions *partitions,
			 void *out, size_t count, enum weir_type type, enum weir_op op,
			 struct weir_coverage *coverage)
{
	struct call call = quorum_sum(NULL, out, count, type, op, coverage);

	return prepare(comm, &call, true, partitions) ?: collective_run(comm, call);
}

int weir_iallreduce_coded(struct weir_comm *comm, const struct weir_partitions *partitions,
			  void *out, size_t count, enum weir_type type, enum weir_op op,
			  struct weir_coverage *coverage, struct weir_work **work)
{
	return start(comm, quorum_sum(NULL, out, count, type, op, coverage), true, partitions,
		     work);
}

int weir_catch_up(struct weir_comm *comm, void *out, size_t count, enum weir_type type,
		  struct weir_coverage *coverage)
{
	struct call call = quorum_sum(out, out, count, type, WEIR_SUM, coverage);

	call.catches_up = true;
	return comm_check(comm) ?: check_coverage(comm, &call) ?: collective_run(comm, call);
}
