// SPDX-License-Identifier: MIT
#include "control/job/run.h"

#include <sodium.h>

#include "common/packet.h"
#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/egress.h"
#include "control/job/pool.h"
#include "control/job/slots.h"
#include "control/state/inner_maps.h"
#include "control/sys/iface.h"

/* More of a rank's packets in a queue would only add delay. */
#define MAX_BURST 256

static int clear_members(struct run *run, uint64_t seats)
{
	int err = 0;

	for_each_rank(seat, seats) {
		run->members[seat] = (struct weir_member){ 0 };
		err = err ?: run_save_member(run, seat);
	}
	return err;
}

int run_clear_strays(struct run *run)
{
	struct weir_member saved[WEIR_MAX_RANKS];
	int err = map_get_range(run->state->members, run->index * WEIR_MAX_RANKS, WEIR_MAX_RANKS,
				saved);

	for_each_rank(seat, ~run->job.members)
		if (!err && saved[seat].token)
			err = clear_members(run, RANK_BIT(seat));
	return err;
}

__u64 run_random_token(void)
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

	job->state = WEIR_JOB_IDLE;
	job->used_ns = now_ns();
	/* Slots keep the epoch of their last run, so the new one must not be a recent one. */
	job->epoch = 1 + randombytes_uniform(UINT32_MAX);
	memset(&job->size, 0, sizeof(*job) - offsetof(struct weir_job, size));
	return run_save_job(run) ?: clear_members(run, members);
}

/* A page is taken now, so that a full pool refuses every rank alike. */
static int begin(struct run *run, const struct weir_join *request)
{
	int err = pool_reserve(run);

	if (err)
		return err;
	run->job.state = WEIR_JOB_JOINING;
	run->job.launch = request->launch;
	run->job.begun_ns = now_ns();
	run->job.size = request->size;
	run->job.stripe = request->stripe;
	run->job.stripes = request->stripes;
	run->job.run = run->job.epoch;
	run->job.result_token = run_random_token();
	run->job.merge_cookie = randombytes_random();
	return 0;
}

/* A member's seat is its rank if that is free, since a packet's direction names ranks. */
static unsigned int choose_seat(uint64_t taken, unsigned int rank)
{
	return rank < WEIR_MAX_RANKS && !(taken & RANK_BIT(rank)) ?
		       rank :
		       WEIR_MAX_RANKS - 1U - __builtin_clzll(~taken);
}

int run_admit(struct run *run, const struct weir_join *request, const struct weir_path *path)
{
	unsigned int seat = choose_seat(run->job.members, request->rank);
	int err = run->job.state == WEIR_JOB_IDLE ? begin(run, request) : 0;

	if (err)
		return err;
	run->members[seat] = (struct weir_member){
		.token = run_random_token(),
		.nonce = request->nonce,
		.joined_ns = now_ns(),
		.epoch = run->job.epoch,
		.traits = request->traits,
		.path = *path,
	};
	run->job.members |= RANK_BIT(seat);
	return run_revise(run, seat, request) ?: (int)seat;
}

static void note_change(struct weir_job *job)
{
	job->revision++;
	job->roster++;
	job->revised_ns = now_ns();
}

int run_revise(struct run *run, unsigned int seat, const struct weir_join *request)
{
	struct weir_member *member = &run->members[seat];

	member->share = request->share;
	member->rank = request->rank;
	member->revision = request->revision;
	member->payload = 0;
	if (run->job.claimant == request->nonce)
		run->job.claimed_ns = 0;
	note_change(&run->job);
	return run_save_member(run, seat) ?: run_save_job(run);
}

int run_dismiss(struct run *run, uint64_t seats)
{
	run->job.members &= ~seats;
	note_change(&run->job);
	return run_save_job(run) ?: clear_members(run, seats);
}

int run_adopt(struct run *run, const struct run *other)
{
	struct weir_job *job = &run->job;
	int err = 0;

	job->state = other->job.state;
	job->uplink = other->job.uplink;
	memcpy(&job->epoch, &other->job.epoch, sizeof(*job) - offsetof(struct weir_job, epoch));
	memcpy(run->members, other->members, sizeof(run->members));
	memcpy(run->presence, other->presence, sizeof(run->presence));
	for_each_rank(seat, job->members)
		err = err ?: run_save_member(run, seat);
	return err ?: run_save_job(run);
}

struct weir_share run_share(const struct run *run, uint64_t seats)
{
	struct weir_share share = { 0 };

	for_each_rank(seat, seats)
		share_add(&share, &run->members[seat].share);
	return share;
}

bool run_is_probed(const struct run *run)
{
	for_each_rank(seat, run->job.members)
		if (!run->members[seat].payload)
			return false;
	return true;
}

bool run_has_echoed(const struct run *run, uint64_t seats)
{
	for_each_rank(seat, seats)
		if (run->members[seat].roster != run->job.roster)
			return false;
	return true;
}

bool run_is_ready(const struct run *run)
{
	struct weir_share share = run_share(run, run->job.members);

	return run->job.state == WEIR_JOB_JOINING && run_is_probed(run) &&
	       run_has_echoed(run, run->job.members) && share_is_whole(&share, run->job.size);
}

static int fill_fanout(struct run *run)
{
	const bool has_devmap = !run->state->settings.temporary;
	scoped_fd devmap =
		has_devmap ? inner_open(run->state, run->state->fanouts, run->index) : -1;
	int err = has_devmap ? MIN(devmap, 0) : 0;

	for_each_rank(seat, run->job.members)
		run->job.local_seats |= run->members[seat].path.is_local ? RANK_BIT(seat) : 0;
	for (unsigned int seat = 0; seat < WEIR_MAX_RANKS && !err; seat++) {
		__u32 ifindex = run->job.members & ~run->job.local_seats & RANK_BIT(seat) ?
					run->members[seat].path.ifindex :
					0;

		run->job.seat_ifindex[seat] = ifindex;
		if (has_devmap)
			err = ifindex ? egress_set_entry(run->state, devmap, seat, ifindex) :
					map_unset(devmap, seat);
	}
	return err;
}

/*
 * XDP copies a result for every member behind an interface, and drops what does not fit that
 * interface's ring. So a burst of results for all their flows must fit it. TC has no such limit.
 */
static unsigned int burst_for_interface(const struct run *run, __u32 ifindex)
{
	unsigned int sharing = 0;
	struct iface iface;

	if (port_aggregates_at_tc(run->state, ifindex) || iface_by_index(ifindex, &iface))
		return MAX_BURST;
	for_each_rank(seat, run->job.members)
		sharing += run->members[seat].path.ifindex == ifindex;
	return MAX(iface_ring_frames(&iface) / MAX(sharing, 1) / run->job.threads, 1);
}

/* lo carries any size. So its members get the most that the run's uplink, or any link, could. */
static unsigned int local_payload_limit(const struct run *run, const struct weir_path *path)
{
	const __u32 uplink = run->job.parent.port ? run->job.uplink.path.ifindex : 0;
	unsigned int mtu = 0;
	struct iface iface;

	for_each_attached(ifindex, run->state)
		if ((!uplink || ifindex == uplink) && !iface_by_index(ifindex, &iface))
			mtu = MAX(mtu, iface.mtu);
	return MAX(packet_payload_for(addr_family(&path->peer.addr), mtu), WEIR_MIN_PAYLOAD);
}

unsigned int run_payload_limit(const struct run *run, const struct weir_path *path)
{
	const unsigned int at_tc = run->state->settings.max_payload ?: WEIR_MAX_PAYLOAD;

	if (path->is_local)
		return MIN(local_payload_limit(run, path), at_tc);
	return port_aggregates_at_tc(run->state, path->ifindex) ? at_tc : WEIR_XDP_PAYLOAD;
}

static unsigned int agree_payload(const struct run *run)
{
	const struct weir_job *job = &run->job;
	unsigned int payload =
		job->parent.port ? run_payload_limit(run, &job->uplink.path) : WEIR_MAX_PAYLOAD;

	for_each_rank(seat, job->members) {
		payload = MIN(payload, run->members[seat].payload);
		payload = MIN(payload, run_payload_limit(run, &run->members[seat].path));
	}
	return payload;
}

static enum weir_shape shape_for(const struct weir_member *member, unsigned int seat)
{
	if (member->traits & WEIR_TRAIT_BOX)
		return WEIR_SHAPE_TREE;
	return member->share.count == 1 && member->rank == seat ? WEIR_SHAPE_FLAT :
								  WEIR_SHAPE_HOSTS;
}

/*
 * Sets the run's threads: the fewest that any member asks for, as long as each flow can have the
 * usual window. Returns the most slots for one flow. A further flow keeps to what the first got.
 */
static int agree_threads(struct run *run)
{
	struct weir_job *job = &run->job;
	int slots;

	job->threads = job_ruled_out(job) & FEATURE_THREADS ? 1 : WEIR_MAX_THREADS;
	for_each_rank(seat, job->members)
		job->threads = MIN(job->threads, MAX(run->members[seat].threads, 1));
	if (job->threads == 1 || job->is_flow)
		return (int)job->slots;
	slots = pool_slots_for_flows(run);
	if (slots < 0)
		return slots;
	job->threads = MIN(job->threads, MAX((__u32)slots / JOB_USUAL_SLOTS, 1));
	return (int)(job->threads == 1 ? job->slots : MIN(job->slots, slots / job->threads));
}

int run_agree(struct run *run)
{
	struct weir_job *job = &run->job;
	unsigned int window = 0, most;
	int slots, err;

	job->shape = job->parent.port ? WEIR_SHAPE_TREE : WEIR_SHAPE_FLAT;
	for_each_rank(seat, job->members)
		job->shape = MAX(job->shape, shape_for(&run->members[seat], seat));
	slots = agree_threads(run);
	if (slots < 0)
		return slots;
	most = slots - 1;
	job->payload = agree_payload(run);
	job->burst = job->copied_burst = MAX_BURST;
	for_each_rank(seat, job->members) {
		const struct weir_member *member = &run->members[seat];
		unsigned int fits = member->path.is_local ?
					    MAX_BURST :
					    burst_for_interface(run, member->path.ifindex);
		unsigned int burst = packet_burst_for(job->payload, member->payload, member->burst);

		job->burst = MIN(job->burst, burst);
		job->copied_burst = MIN(job->copied_burst, MIN(burst, fits));
		window = MAX(window, member->window);
		/* A worker says how many slots it would like, and a box how many it has. */
		if (member->traits & WEIR_TRAIT_BOX)
			most = MIN(most, member->window);
	}
	if (!run->state->settings.merge_port)
		job->burst = job->copied_burst;
	/* Only a tree's root knows the payload that will hold. A flow asks for the first's. */
	job->window = MIN(
		job->parent.port || job->is_flow ? window : packet_window_for(job->payload, window),
		most);
	err = pool_take(run, 1 + job->window);
	if (!pool_is_elastic(job))
		job->window = job->held_slots - 1;
	return err;
}

int run_start(struct run *run)
{
	int err = run_clear_strays(run) ?: fill_fanout(run) ?: slots_open(run, 0);

	run->job.state = WEIR_JOB_RUNNING;
	run->job.used_ns = now_ns();
	return err ?: run_save_job(run);
}

int run_set_path(struct run *run, unsigned int seat, const struct weir_path *path)
{
	int err;

	run->members[seat].path = *path;
	err = run_save_member(run, seat);
	if (err || run->job.state != WEIR_JOB_RUNNING ||
	    run->job.seat_ifindex[seat] == path->ifindex)
		return err;
	return fill_fanout(run) ?: run_save_job(run);
}

uint64_t run_live_seats(const struct run *run)
{
	uint64_t live = 0;

	for_each_rank(seat, run->job.members)
		if (!run->members[seat].dead &&
		    run->presence[seat].left_token != run->members[seat].token)
			live |= RANK_BIT(seat);
	return live;
}

struct weir_culprit run_lost_rank(const struct run *run)
{
	for_each_rank(seat, run->job.members) {
		const struct weir_presence *presence = &run->presence[seat];

		if (run->members[seat].dead)
			return (struct weir_culprit){ run->members[seat].rank, 1 };
		if (presence->troubled_token == run->members[seat].token &&
		    weir_is_silence(presence->trouble.cause))
			return (struct weir_culprit){ presence->trouble.rank, 1 };
	}
	return (struct weir_culprit){ 0 };
}

uint64_t run_silence_ns(const struct run *run, unsigned int seat, uint64_t now)
{
	uint64_t heard = MAX(run->members[seat].joined_ns, run->presence[seat].heard_ns);

	return now > heard ? now - heard : 0;
}
