// SPDX-License-Identifier: MIT
#include "control/job/attempt.h"

#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/listeners.h"
#include "control/datapath/route.h"
#include "control/job/balance.h"
#include "control/job/jobs.h"
#include "control/job/join_answer.h"
#include "control/job/launches.h"
#include "control/job/uplink.h"

int attempt_refuse(const struct join_attempt *attempt, enum weir_answer why)
{
	struct weir_join answer = join_answer_new(why, attempt->request->nonce);
	const struct weir_job *job = &attempt->run.job;

	/* Only a sender that has proved the key gets these answers, and the details with them. */
	if (why >= WEIR_ANSWER_ADMITTED) {
		uint64_t others = run_live_seats(&attempt->run) & ~attempt->seat;
		struct weir_share share = run_share(&attempt->run, others);

		answer.size = why == WEIR_ANSWER_TOO_LARGE ? job->max_ranks : job->size;
		answer.present = share.low;
		if (why == WEIR_ANSWER_RANK_TAKEN)
			answer.present &= attempt->request->share.low;
		else if (why == WEIR_ANSWER_RANK_GONE)
			answer.present = attempt->gone;
		answer.joined = share.count;
		answer.run = job->run;
		answer.stripe = job->stripe;
		answer.stripes = job->stripes;
		if (why == WEIR_ANSWER_BUSY) {
			const struct weir_obstacle obstacle =
				launch_as_obstacle(&attempt->run, now_ns());

			join_answer_describe(&answer, &obstacle);
		} else if (why == WEIR_ANSWER_CLASH) {
			join_answer_describe(&answer, &job->obstacle);
		}
		answer.rivals = attempt->rivals;
		join_sign(&answer, &attempt->key);
	}
	join_io_send(attempt->io, &answer, attempt->path);
	return 0;
}

uint64_t attempt_find_seat(const struct join_attempt *attempt)
{
	for_each_rank(seat, attempt->run.job.members) {
		const struct weir_member *member = &attempt->run.members[seat];

		if (member->nonce == attempt->request->nonce &&
		    endpoint_equal(&member->path.peer, &attempt->path->peer))
			return RANK_BIT(seat);
	}
	return 0;
}

/* Whether some rank would be there twice. Above rank 63, that shows only once all have come. */
static bool overlaps(const struct join_attempt *attempt)
{
	struct weir_share share =
		run_share(&attempt->run, attempt->run.job.members & ~attempt->seat);
	const struct weir_join *request = attempt->request;

	if (share.low & request->share.low)
		return true;
	for_each_rank(seat, attempt->run.job.members & ~attempt->seat)
		if (attempt->run.members[seat].rank == request->rank)
			return true;
	share_add(&share, &request->share);
	return share.count >= request->size && !share_is_whole(&share, request->size);
}

/* Returns 0 if the sender may be a member with the share that it gives. */
static enum weir_answer find_objection(const struct join_attempt *attempt)
{
	const struct weir_join *request = attempt->request;
	const struct weir_job *job = &attempt->run.job;
	const struct weir_endpoint *peer = &job->parent;

	if (request->size > job->max_ranks)
		return WEIR_ANSWER_TOO_LARGE;
	if (job->members && job->uplink.refusal == WEIR_ANSWER_CIRCLE)
		return WEIR_ANSWER_CIRCLE;
	if (job->state == WEIR_JOB_RUNNING)
		return WEIR_ANSWER_BUSY;
	/* After a clash, a newcomer may be of the next launch, so it waits for these to leave. */
	if (job->members && (job->obstacle.answer ?: job->uplink.refusal) == WEIR_ANSWER_CLASH)
		return attempt->seat || job->claimant == request->nonce ? WEIR_ANSWER_CLASH :
									  WEIR_ANSWER_BUSY;
	if (job->members && request->size != job->size)
		return WEIR_ANSWER_OTHER_SIZE;
	if (job->members && (request->stripe != job->stripe || request->stripes != job->stripes))
		return WEIR_ANSWER_OTHER_STRIPE;
	if (overlaps(attempt))
		return WEIR_ANSWER_RANK_TAKEN;
	if (!attempt->seat && job->members == ~0ULL)
		return WEIR_ANSWER_NO_SEAT;
	/* All members get copies of one frame, whose IP header cannot change its size. */
	if (job->members)
		peer = &attempt->run.members[__builtin_ctzll(job->members)].path.peer;
	if (peer->port && addr_family(&peer->addr) != addr_family(&attempt->path->peer.addr))
		return WEIR_ANSWER_OTHER_FAMILY;
	return 0;
}

/* Refuses the sender. If it claims a member's rank, the members must show that they are alive. */
static int refuse_or_contest(struct join_attempt *attempt, enum weir_answer why)
{
	struct run *run = &attempt->run;
	const uint64_t others = run->job.members & ~attempt->seat;
	const __u32 roster = run->job.roster;
	int err;

	if (why != WEIR_ANSWER_RANK_TAKEN)
		return attempt_refuse(attempt, why);
	err = launch_contest(attempt->io, run, attempt->request, others);
	if (run->job.obstacle.answer == WEIR_ANSWER_CLASH)
		why = WEIR_ANSWER_CLASH;
	if (!err && (why == WEIR_ANSWER_CLASH || run->job.roster != roster))
		join_answer_send(attempt->io, run, &attempt->key, others);
	return err ?: attempt_refuse(attempt, why);
}

/*
 * Starts the run if it may, and answers. Once all ranks have joined, a changed roster goes to every
 * member, since each must echo it to show that it is still alive.
 */
static int answer_members(struct join_attempt *attempt, __u32 roster_before, bool changed)
{
	struct run *run = &attempt->run;
	bool full = run_share(run, run->job.members).count == run->job.size, start = false;
	int err = 0;

	if (!run->job.parent.port && run->job.state == WEIR_JOB_JOINING) {
		err = launch_review(attempt->io, run, &start);
		run->job.obstacle.rivals = attempt->rivals;
	}
	if (!err && start)
		err = launch_take_job(attempt->io, run) ?: run_agree(run) ?: run_start(run);
	/* Repeated joins are not passed up, or the root would get every one in its tree. */
	if (!err && changed && run->job.state == WEIR_JOB_JOINING)
		err = uplink_report(attempt->io, run);
	if (!err)
		join_answer_send(attempt->io, run, &attempt->key,
				 start || (full && run->job.roster != roster_before) ?
					 run->job.members :
					 attempt->seat);
	return err || !start ? err : balance_full_pool(run->state, now_ns());
}

enum weir_answer attempt_find_path(const struct join_attempt *attempt, struct weir_path *path)
{
	int err = path->is_local ? 0 : route_resolve(attempt->io->state, path);

	return !err ? 0 : err == -EAGAIN ? WEIR_ANSWER_UNRESOLVED : WEIR_ANSWER_NO_PATH;
}

static int take_newcomer(struct join_attempt *attempt)
{
	struct weir_path path = *attempt->path;
	enum weir_answer why = find_objection(attempt) ?: attempt_find_path(attempt, &path);
	struct run *run = &attempt->run;
	__u32 roster = run->job.roster;
	int seat;

	if (why)
		return refuse_or_contest(attempt, why);
	seat = listeners_add_aggregation(run->state, &path.local) ?:
		       run_admit(run, attempt->request, &path);
	if (seat < 0)
		return seat;
	attempt->seat = RANK_BIT(seat);
	if (job_is_launch(&run->job) && run->job.members == attempt->seat)
		logger_say(attempt->io->logger,
			   "job %s: launch %s, with a rank at %s, gathers apart: the job is in use",
			   run->job.name, job_launch_text(&run->job).text,
			   addr_text(&path.peer.addr).text);
	return answer_members(attempt, roster, true);
}

static int hear_member(struct join_attempt *attempt)
{
	const struct weir_join *request = attempt->request;
	unsigned int seat = __builtin_ctzll(attempt->seat);
	struct run *run = &attempt->run;
	struct weir_member *member = &run->members[seat];
	const struct weir_member before = *member;
	__u32 roster = run->job.roster;
	bool changed;
	int err = 0;

	/* Requests may be reordered, and a late one must not take anything back. */
	if (request->revision < member->revision)
		return 0;
	member->joined_ns = now_ns();
	if (request->revision > member->revision && run->job.state == WEIR_JOB_JOINING) {
		enum weir_answer why = find_objection(attempt);

		if (why)
			return run_save_member(run, seat) ?: refuse_or_contest(attempt, why);
		err = run_revise(run, seat, request);
	}
	member->roster = MAX(member->roster, MIN(request->roster, run->job.roster));
	/* A member gives its limits once it has probed its path. */
	if (!member->payload && request->payload >= WEIR_MIN_PAYLOAD && request->window &&
	    request->burst) {
		member->payload = request->payload - request->payload % WEIR_PAYLOAD_STEP;
		member->window = request->window;
		member->burst = request->burst;
		member->threads = request->threads;
	}
	changed = member->roster != before.roster || member->payload != before.payload ||
		  member->revision != before.revision;
	return err ?: run_save_member(run, seat) ?: answer_members(attempt, roster, changed);
}

int attempt_seat(struct join_attempt *attempt)
{
	attempt->seat = attempt_find_seat(attempt);
	return attempt->seat ? hear_member(attempt) : take_newcomer(attempt);
}
