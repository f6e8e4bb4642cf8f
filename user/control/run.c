// SPDX-License-Identifier: MIT
#include "control/run.h"

#include <sodium.h>

#include "common/ranks.h"
#include "control/egress.h"
#include "control/iface.h"
#include "control/jobs.h"
#include "control/map.h"
#include "control/pool.h"
#include "join.h"

/* A joining worker speaks several times a second. */
#define JOINING_LEASE_NS (3 * NS_PER_S)
/* More of a rank's packets in a queue would only add delay. */
#define MAX_BURST 256

int run_load(struct run *run, const struct state *state, __u32 index)
{
	__u32 first = index * WEIR_MAX_RANKS;
	int err;

	run->state = state;
	run->index = index;
	err = map_get(state->jobs, index, &run->job);
	err = err ?: map_get_range(state->members, first, WEIR_MAX_RANKS, run->members);
	return err ?: map_get_range(state->presence, first, WEIR_MAX_RANKS, run->presence);
}

static int save_job(const struct run *run)
{
	return map_set(run->state->jobs, run->index, &run->job);
}

int run_save_member(const struct run *run, unsigned int rank)
{
	return map_set(run->state->members, run->index * WEIR_MAX_RANKS + rank,
		       &run->members[rank]);
}

static int clear_member(struct run *run, unsigned int rank)
{
	run->members[rank] = (struct weir_member){ 0 };
	return run_save_member(run, rank);
}

static __u64 random_token(void)
{
	__u64 token = 0;

	while (!token)
		randombytes_buf(&token, sizeof(token));
	return token;
}

int run_reset(struct run *run)
{
	struct weir_job *job = &run->job;
	uint64_t members = job->members;
	int err;

	job->state = WEIR_JOB_IDLE;
	/* Slots keep the epoch of their last run, so it must not come up again soon. */
	job->epoch = 1 + randombytes_uniform(UINT32_MAX);
	memset(&job->size, 0, sizeof(*job) - offsetof(struct weir_job, size));
	err = save_job(run);
	for_each_rank(rank, members)
		err = err ?: clear_member(run, rank);
	return err;
}

/* Slots are taken now, so that a full pool refuses every rank alike. */
static int begin(struct run *run, unsigned int size)
{
	int err = pool_take(run, JOB_USUAL_SLOTS);

	if (err)
		return err;
	run->job.state = WEIR_JOB_JOINING;
	run->job.size = size;
	run->job.result_token = random_token();
	run->job.merge_cookie = randombytes_random();
	return 0;
}

int run_admit(struct run *run, unsigned int rank, unsigned int size, __u64 nonce,
	      const struct weir_path *path)
{
	int err = run->job.state == WEIR_JOB_IDLE ? begin(run, size) : 0;

	if (err)
		return err;
	run->members[rank] = (struct weir_member){
		.token = random_token(),
		.nonce = nonce,
		.joined_ns = now_ns(),
		.epoch = run->job.epoch,
		.path = *path,
	};
	run->job.members |= RANK_BIT(rank);
	run->job.roster++;
	return run_save_member(run, rank) ?: save_job(run);
}

bool run_is_ready(const struct run *run)
{
	if (run->job.state != WEIR_JOB_JOINING || run->job.members != all_ranks(run->job.size))
		return false;
	for_each_rank(rank, run->job.members)
		if (!run->members[rank].payload || run->members[rank].roster != run->job.roster)
			return false;
	return true;
}

static int open_slots(const struct run *run)
{
	const struct weir_slot slot = { .epoch = run->job.epoch, .contributors = run->job.members };
	int err = 0;

	for (__u32 i = 0; i <= run->job.window && !err; i++)
		err = map_set_locked(run->state->slots, run->job.first_slot + i, &slot);
	return err;
}

static int fill_fanout(struct run *run)
{
	scoped_fd devmap = map_open_inner(run->state->fanouts, run->index);
	int err = MIN(devmap, 0);

	for (unsigned int rank = 0; rank < WEIR_MAX_RANKS && !err; rank++) {
		__u32 ifindex = rank < run->job.size ? run->members[rank].path.ifindex : 0;

		run->job.rank_ifindex[rank] = ifindex;
		err = ifindex ? egress_set_entry(run->state, devmap, rank, ifindex) :
				map_unset(devmap, rank);
	}
	return err;
}

/*
 * A result that XDP copies becomes a frame for every rank behind a port, and XDP drops what does
 * not fit the port's ring. So a burst for all those ranks must fit.
 */
static unsigned int burst_for_port(const struct weir_job *job, __u32 ifindex)
{
	unsigned int sharing = 0;
	struct iface iface;

	if (iface_by_index(ifindex, &iface))
		return MAX_BURST;
	for_each_rank(rank, job->members)
		sharing += job->rank_ifindex[rank] == ifindex;
	return MAX(iface_ring_frames(&iface) / MAX(sharing, 1), 1);
}

int run_start(struct run *run)
{
	struct weir_job *job = &run->job;
	int err = fill_fanout(run);

	job->payload = WEIR_MAX_PAYLOAD;
	job->burst = job->copied_burst = MAX_BURST;
	for_each_rank(rank, job->members) {
		const struct weir_member *member = &run->members[rank];
		unsigned int fits = burst_for_port(job, job->rank_ifindex[rank]);

		job->payload = MIN(job->payload, member->payload);
		job->burst = MIN(job->burst, member->burst);
		job->copied_burst = MIN(job->copied_burst, MIN(member->burst, fits));
		job->window = MAX(job->window, member->window);
	}
	if (!run->state->settings.merge_port)
		job->burst = job->copied_burst;
	err = err ?: pool_take(run, 1 + job->window);
	job->window = job->held_slots - 1;
	job->state = WEIR_JOB_RUNNING;
	err = err ?: open_slots(run);
	return err ?: save_job(run);
}

int run_set_path(struct run *run, unsigned int rank, const struct weir_path *path)
{
	int err;

	run->members[rank].path = *path;
	err = run_save_member(run, rank);
	if (err || run->job.state != WEIR_JOB_RUNNING ||
	    run->job.rank_ifindex[rank] == path->ifindex)
		return err;
	return fill_fanout(run) ?: save_job(run);
}

uint64_t run_live_ranks(const struct run *run)
{
	uint64_t live = 0;

	for_each_rank(rank, run->job.members)
		if (!run->members[rank].dead &&
		    run->presence[rank].left_token != run->members[rank].token)
			live |= RANK_BIT(rank);
	return live;
}

uint64_t run_silence_ns(const struct run *run, unsigned int rank, uint64_t now)
{
	uint64_t heard = MAX(run->members[rank].joined_ns, run->presence[rank].heard_ns);

	return now > heard ? now - heard : 0;
}

static int expire_joining(struct run *run, uint64_t now)
{
	uint64_t gone = run->job.members & ~run_live_ranks(run);
	int err;

	for_each_rank(rank, run->job.members)
		if (run_silence_ns(run, rank, now) > JOINING_LEASE_NS)
			gone |= RANK_BIT(rank);
	if (!gone)
		return 0;
	if (gone == run->job.members)
		return run_reset(run);
	run->job.members &= ~gone;
	err = save_job(run);
	for_each_rank(rank, gone)
		err = err ?: clear_member(run, rank);
	return err;
}

static int expire_running(struct run *run, uint64_t now)
{
	int err = 0;

	for_each_rank(rank, run->job.members) {
		struct weir_member *member = &run->members[rank];
		uint64_t silence = run_silence_ns(run, rank, now);
		/* One that speaks again was only stopped, or cut off. */
		bool dead = member->dead ? silence > WEIR_HEARTBEAT_MS * NS_PER_MS :
					   silence > run->job.lease_ms * NS_PER_MS;

		if (dead == member->dead || run->presence[rank].left_token == member->token)
			continue;
		member->dead = dead;
		err = err ?: run_save_member(run, rank);
	}
	return err || run_live_ranks(run) ? err : run_reset(run);
}

int run_expire(struct run *run, uint64_t now)
{
	if (run->job.state == WEIR_JOB_JOINING)
		return expire_joining(run, now);
	return run->job.state == WEIR_JOB_RUNNING ? expire_running(run, now) : 0;
}
