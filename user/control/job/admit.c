// SPDX-License-Identifier: MIT
#include "control/job/admit.h"

#include "common/packet.h"
#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/listeners.h"
#include "control/datapath/route.h"
#include "control/job/jobs.h"
#include "control/job/join_answer.h"
#include "control/job/launches.h"
#include "control/job/leases.h"
#include "control/job/pool.h"
#include "control/job/tenants.h"
#include "control/job/uplink.h"
#include "control/job/uplink_answers.h"

#define PING_AFTER_NS (2 * WEIR_HEARTBEAT_MS * NS_PER_MS)

/* One request being handled. */
struct visit {
	const struct join_io *io;
	const struct weir_join *request;
	const struct weir_path *path;
	struct run run;
	struct key key;
	int tenant;	     /* whose job is yet to be made, or -1 */
	uint64_t seat;	     /* the sender's, as a mask; 0 if it has none */
	uint64_t gone;	     /* the job's ranks that the sender's subset would wait for in vain */
	unsigned int rivals; /* the other launches that gather here */
};

#define TALLY(visit, reason) tally(visit, offsetof(struct weir_refused_joins, reason))

static int tally(const struct visit *visit, size_t offset)
{
	struct weir_refused_joins counts;
	int err = map_get(visit->io->state->refusals, 0, &counts);

	if (err)
		return err;
	++*(__u64 *)((char *)&counts + offset);
	return map_set(visit->io->state->refusals, 0, &counts);
}

static int reply(const struct visit *visit, const struct weir_join *answer)
{
	join_io_send(visit->io, answer, visit->path);
	return 0;
}

static int refuse(const struct visit *visit, enum weir_answer why)
{
	struct weir_join answer = join_answer_new(why, visit->request->nonce);
	const struct weir_job *job = &visit->run.job;

	if (why >= WEIR_ANSWER_ADMITTED) {
		uint64_t others = run_live_seats(&visit->run) & ~visit->seat;
		struct weir_share share = run_share(&visit->run, others);

		answer.size = why == WEIR_ANSWER_TOO_LARGE ? job->max_ranks : job->size;
		answer.present = share.low;
		if (why == WEIR_ANSWER_RANK_TAKEN)
			answer.present &= visit->request->share.low;
		else if (why == WEIR_ANSWER_RANK_GONE)
			answer.present = visit->gone;
		answer.joined = share.count;
		answer.run = job->run;
		answer.stripe = job->stripe;
		answer.stripes = job->stripes;
		if (why == WEIR_ANSWER_BUSY) {
			const struct weir_obstacle obstacle =
				launch_as_obstacle(&visit->run, now_ns());

			join_answer_describe(&answer, &obstacle);
		} else if (why == WEIR_ANSWER_CLASH) {
			join_answer_describe(&answer, &job->obstacle);
		}
		answer.rivals = visit->rivals;
		join_sign(&answer, &visit->key);
	}
	return reply(visit, &answer);
}

static bool means_no_room(int err)
{
	return err == -EAGAIN || err == -ENOSPC || err == -EDQUOT || err == -EMLINK;
}

/* Tells the sender of an error that means a lack of room, and returns any other. */
static int refuse_for(const struct visit *visit, int err)
{
	if (!means_no_room(err))
		return err;
	if (err == -EAGAIN)
		return refuse(visit, WEIR_ANSWER_CROWDED);
	refuse(visit, err == -EDQUOT ? WEIR_ANSWER_OVER_QUOTA : WEIR_ANSWER_NO_ROOM);
	return TALLY(visit, no_room);
}

static uint64_t find_seat(const struct visit *visit)
{
	for_each_rank(seat, visit->run.job.members) {
		const struct weir_member *member = &visit->run.members[seat];

		if (member->nonce == visit->request->nonce &&
		    endpoint_equal(&member->path.peer, &visit->path->peer))
			return RANK_BIT(seat);
	}
	return 0;
}

/* Whether some rank would be there twice. Above 63, that may show only once all have come. */
static bool overlaps(const struct visit *visit)
{
	struct weir_share share = run_share(&visit->run, visit->run.job.members & ~visit->seat);
	const struct weir_join *request = visit->request;

	if (share.low & request->share.low)
		return true;
	for_each_rank(seat, visit->run.job.members & ~visit->seat)
		if (visit->run.members[seat].rank == request->rank)
			return true;
	share_add(&share, &request->share);
	return share.count >= request->size && !share_is_whole(&share, request->size);
}

/* Returns 0 if the sender may be a member with the share that it gives. */
static enum weir_answer objection(const struct visit *visit)
{
	const struct weir_join *request = visit->request;
	const struct weir_job *job = &visit->run.job;
	const struct weir_endpoint *peer = &job->parent;

	if (request->size > job->max_ranks)
		return WEIR_ANSWER_TOO_LARGE;
	if (job->quorum && (request->share.count > 1 || (request->traits & WEIR_TRAIT_BOX)))
		return WEIR_ANSWER_RANKS_ONLY;
	if (job->members && job->uplink.refusal == WEIR_ANSWER_CIRCLE)
		return WEIR_ANSWER_CIRCLE;
	if (job->state == WEIR_JOB_RUNNING)
		return WEIR_ANSWER_BUSY;
	/* A newcomer may be of the next launch, so it waits for those that failed to leave. */
	if (job->members && (job->obstacle.answer ?: job->uplink.refusal) == WEIR_ANSWER_CLASH)
		return visit->seat || job->claimant == request->nonce ? WEIR_ANSWER_CLASH :
									WEIR_ANSWER_BUSY;
	if (job->members && request->size != job->size)
		return WEIR_ANSWER_OTHER_SIZE;
	if (job->members && (request->stripe != job->stripe || request->stripes != job->stripes))
		return WEIR_ANSWER_OTHER_STRIPE;
	if (overlaps(visit))
		return WEIR_ANSWER_RANK_TAKEN;
	if (!visit->seat && job->members == ~0ULL)
		return WEIR_ANSWER_NO_SEAT;
	/* A result is one frame, copied, and its IP header cannot change size. */
	if (job->members)
		peer = &visit->run.members[__builtin_ctzll(job->members)].path.peer;
	if (peer->port && addr_family(&peer->addr) != addr_family(&visit->path->peer.addr))
		return WEIR_ANSWER_OTHER_FAMILY;
	return 0;
}

/* Refuses the sender. If that is for a second claim to a rank, the members have a part in it. */
static int turn_down(struct visit *visit, enum weir_answer why)
{
	struct run *run = &visit->run;
	const uint64_t others = run->job.members & ~visit->seat;
	const __u32 roster = run->job.roster;
	int err;

	if (why != WEIR_ANSWER_RANK_TAKEN)
		return refuse(visit, why);
	err = launch_contest(visit->io, run, visit->request, others);
	if (run->job.obstacle.answer == WEIR_ANSWER_CLASH)
		why = WEIR_ANSWER_CLASH;
	if (!err && (why == WEIR_ANSWER_CLASH || run->job.roster != roster))
		join_answer_send(visit->io, run, &visit->key, others);
	return err ?: refuse(visit, why);
}

/* Once all have joined, each must show that it is still alive. */
static int answer_members(struct visit *visit, __u32 roster_before, bool news)
{
	struct run *run = &visit->run;
	bool full = run_share(run, run->job.members).count == run->job.size, start = false;
	int err = 0;

	if (!run->job.parent.port && run->job.state == WEIR_JOB_JOINING) {
		err = launch_review(visit->io, run, &start);
		run->job.obstacle.rivals = visit->rivals;
	}
	if (!err && start)
		err = launch_take_job(visit->io, run) ?: run_agree(run) ?: run_start(run);
	/* Repeats are not passed on, or a root would hear every one in its tree. */
	if (!err && news && run->job.state == WEIR_JOB_JOINING)
		err = uplink_report(visit->io, run);
	if (!err)
		join_answer_send(visit->io, run, &visit->key,
				 start || (full && run->job.roster != roster_before) ?
					 run->job.members :
					 visit->seat);
	return err;
}

/* Returns 0, with the path filled in, if XDP can send to it. */
static enum weir_answer find_way(const struct visit *visit, struct weir_path *path)
{
	int err = route_resolve(visit->io->state, path);

	return !err ? 0 : err == -EAGAIN ? WEIR_ANSWER_UNRESOLVED : WEIR_ANSWER_NO_PATH;
}

static int take_newcomer(struct visit *visit)
{
	struct weir_path path = *visit->path;
	enum weir_answer why = objection(visit) ?: find_way(visit, &path);
	struct run *run = &visit->run;
	__u32 roster = run->job.roster;
	int seat;

	if (why)
		return turn_down(visit, why);
	seat = listeners_add_aggregation(run->state, &path.local) ?:
		       run_admit(run, visit->request, &path);
	if (seat < 0)
		return seat;
	visit->seat = RANK_BIT(seat);
	if (job_is_launch(&run->job) && run->job.members == visit->seat)
		logger_say(visit->io->logger,
			   "job %s: launch %s, with a rank at %s, gathers apart: the job is in use",
			   run->job.name, job_launch_text(&run->job).text,
			   addr_text(&path.peer.addr).text);
	return answer_members(visit, roster, true);
}

static int hear_member(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	unsigned int seat = __builtin_ctzll(visit->seat);
	struct run *run = &visit->run;
	struct weir_member *member = &run->members[seat];
	const struct weir_member before = *member;
	__u32 roster = run->job.roster;
	int err = 0;

	/* Requests may be reordered, and a late one must not take anything back. */
	if (request->revision < member->revision)
		return 0;
	member->joined_ns = now_ns();
	if (request->revision > member->revision && run->job.state == WEIR_JOB_JOINING) {
		enum weir_answer why = objection(visit);

		if (why)
			return run_save_member(run, seat) ?: turn_down(visit, why);
		err = run_revise(run, seat, request);
	}
	member->roster = MAX(member->roster, MIN(request->roster, run->job.roster));
	if (!member->payload && request->payload >= WEIR_MIN_PAYLOAD && request->window &&
	    request->burst) {
		member->payload = request->payload - request->payload % WEIR_PAYLOAD_STEP;
		member->window = request->window;
		member->burst = request->burst;
	}
	return err				  ?:
		       run_save_member(run, seat) ?:
						    answer_members(visit, roster,
								   member->roster != before.roster ||
									   member->payload != before.payload ||
									   member->revision != before.revision);
}

/* Loads the job and its key, or else the key of the tenant that may make it. */
static int open_job(struct visit *visit)
{
	const struct state *state = visit->io->state;
	int index = job_find(state, visit->request->job_name), err;

	visit->tenant = -1;
	if (index == -ENOENT) {
		visit->tenant = tenant_find_for_job(state, visit->request->job_name);
		return MIN(visit->tenant, 0) ?:
			       map_get(state->tenant_key, visit->tenant, visit->key.digest);
	}
	err = MIN(index, 0) ?: map_get(state->job_keys, index, visit->key.digest);
	err = err ?: run_load(&visit->run, state, index);
	return err ?: run_expire(&visit->run, now_ns());
}

/* It takes no seat, and makes no job. */
static int answer_inquiry(const struct visit *visit)
{
	struct weir_join answer = join_answer_new(WEIR_ANSWER_WELCOME, visit->request->nonce);
	struct weir_tenant tenant = { 0 };
	struct weir_path path = *visit->path;
	int err =
		visit->tenant < 0 ? 0 : map_get(visit->io->state->tenants, visit->tenant, &tenant);

	if (err)
		return err;
	if (visit->tenant >= 0 && tenant_check_job_name(visit->request->job_name))
		return refuse(visit, WEIR_ANSWER_BAD_NAME);
	answer.answer = find_way(visit, &path) ?: answer.answer;
	answer.size = tenant.max_ranks ?: visit->run.job.max_ranks;
	join_sign(&answer, &visit->key);
	return reply(visit, &answer);
}

static int make_job(struct visit *visit)
{
	const char *name = visit->request->job_name;
	int err = tenant_make_job(&visit->run, visit->io->state, visit->tenant, name, &visit->key);

	if (!err)
		++*cookies_absent_epoch(visit->io->cookies, name);
	return err;
}

/* Once a subset runs, it no longer matters who has left the job itself. */
static int open_subset(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	struct run *run = &visit->run;
	const bool is_parent = run->job.state == WEIR_JOB_RUNNING && run->job.run == request->run;
	const uint64_t gone = is_parent ? run_gone_ranks(run) & request->present : 0;
	int err = job_open_subset(visit->io, run, request->subset, &visit->key);

	visit->gone = run->job.state == WEIR_JOB_RUNNING ? 0 : gone;
	return err;
}

/* A lack of room is left for the caller to answer. */
static int try_request(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	int err = visit->tenant >= 0 ? make_job(visit) : 0;

	if (err == -EINVAL)
		return refuse(visit, WEIR_ANSWER_BAD_NAME);
	if (!err && request->subset)
		err = open_subset(visit);
	else if (!err && !(visit->run.job.state == WEIR_JOB_RUNNING && find_seat(visit)))
		err = launch_open(&visit->run, request, &visit->key, &visit->rivals);
	/* A box below has found a rank claimed twice. */
	if (!err && request->upstream == WEIR_ANSWER_CLASH &&
	    visit->run.job.state == WEIR_JOB_JOINING)
		err = launch_fail(visit->io, &visit->run, request->present);
	if (err)
		return err;
	if (visit->gone)
		return refuse(visit, WEIR_ANSWER_RANK_GONE);
	visit->seat = find_seat(visit);
	return visit->seat ? hear_member(visit) : take_newcomer(visit);
}

/* With no room for a launch to gather apart, it needs the job's own entry to do so. */
static int try_in_place(struct visit *visit, int lack)
{
	int err = open_job(visit);

	if (err || visit->tenant >= 0 || visit->run.job.state != WEIR_JOB_RUNNING)
		return err ?: lack;
	if (!launch_is_abandoned(&visit->run, now_ns()))
		return refuse(visit, WEIR_ANSWER_BUSY);
	return run_end(&visit->run) ?: try_request(visit);
}

/* For a request that has proved the key. Runs that were just closed make room for it. */
static int take_request(struct visit *visit)
{
	const __u32 tenant = visit->tenant >= 0 ? visit->tenant + 1U : visit->run.job.tenant;
	int err = try_request(visit), ended = 0;

	if (means_no_room(err) && !visit->request->subset)
		err = try_in_place(visit, err);
	if (err == -EDQUOT || err == -ENOSPC)
		ended = jobs_end_deserted(visit->io, err == -EDQUOT ? tenant : POOL_ANY_TENANT);
	if (ended)
		err = MIN(ended, 0) ?: open_job(visit) ?: try_request(visit);
	return refuse_for(visit, err);
}

/* The epoch keeps a request that was still on its way out of the job's next run. */
static int authenticate(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	struct cookies *cookies = visit->io->cookies;
	const __u32 epoch = visit->tenant < 0 ? visit->run.job.epoch :
						*cookies_absent_epoch(cookies, request->job_name);
	const struct cookie_facts facts = { request->nonce, visit->path->peer, epoch };
	struct weir_join challenge = join_answer_new(WEIR_ANSWER_CHALLENGE, request->nonce);
	uint64_t now = now_ns();
	struct cookie_generation *generation = cookies_check(cookies, &facts, now, request->cookie);

	if (!generation) {
		cookies_make(cookies, &facts, now, challenge.cookie);
		return reply(visit, &challenge);
	}
	if (!join_is_signed(request, &visit->key))
		return refuse(visit, WEIR_ANSWER_BAD_KEY) ?: TALLY(visit, bad_key);
	if (!cookies_spend(generation, request->cookie, request->serial))
		return TALLY(visit, replayed);
	return request->traits & WEIR_TRAIT_INQUIRY ? answer_inquiry(visit) : take_request(visit);
}

static bool is_possible(const struct weir_join *request)
{
	if (request->job_name[WEIR_NAME_LEN - 1] || request->subset == WEIR_NO_SUBSET)
		return false;
	return (request->traits & WEIR_TRAIT_INQUIRY) ||
	       (request->size <= WEIR_MAX_SIZE && request->rank < request->size &&
		request->share.count && request->share.count <= UINT32_MAX);
}

/*
 * The XDP program answers every poll that it sees, so one gets here only where Weir is detached.
 * With the port open, the host does not refuse it, and its sender would wait out a lease.
 */
static bool answer_stray_poll(const struct join_io *io, struct weir_hdr *poll, size_t length,
			      const struct weir_path *path)
{
	const struct session sender = { .token = poll->token, .epoch = poll->epoch };

	if (length > sizeof(*poll) + sizeof(struct weir_trail) || length < sizeof(*poll) ||
	    poll->prefix.kind != WEIR_KIND_POLL || !packet_accept(poll, length, &sender))
		return false;
	poll->prefix.kind = WEIR_KIND_STATUS;
	poll->flags = WEIR_FLAG_DETACHED;
	packet_seal(poll, length);
	io->send(io->context, poll, length, path);
	return true;
}

int admit_request(const struct join_io *io, struct weir_join *request, size_t length,
		  const struct weir_path *path)
{
	struct visit visit = { .io = io, .request = request, .path = path };
	int err;

	if (answer_stray_poll(io, (void *)request, length, path))
		return 0;
	/* No answer may be larger than its request, so no later version's join is shorter. */
	if (length < sizeof(*request) || request->prefix.magic != WEIR_MAGIC)
		return TALLY(&visit, malformed);
	if (request->prefix.kind != WEIR_KIND_JOIN)
		return request->prefix.kind == WEIR_KIND_ANSWER ? uplink_hear(io, request, path) :
								  0;
	if (request->prefix.version != WEIR_WIRE_VERSION)
		return refuse(&visit, WEIR_ANSWER_BAD_VERSION) ?: TALLY(&visit, wire_version);
	if (request->answer)
		return admit_returned_ping(io, request, length);
	if (!is_possible(request))
		return TALLY(&visit, malformed);
	err = open_job(&visit);
	if (err == -ENOENT)
		return refuse(&visit, WEIR_ANSWER_NO_JOB) ?: TALLY(&visit, no_job);
	return err ?: authenticate(&visit);
}

void admit_ping_silent(const struct join_io *io, const struct run *run, uint64_t now)
{
	for_each_rank(seat, run_live_seats(run)) {
		struct weir_join ping = join_answer_new(WEIR_ANSWER_PING, run->members[seat].nonce);

		if (run_silence_ns(run, seat, now) < PING_AFTER_NS)
			continue;
		ping.job = run->index;
		ping.seat = seat;
		join_io_send(io, &ping, &run->members[seat].path);
	}
}

int admit_returned_ping(const struct join_io *io, const struct weir_join *message, size_t length)
{
	struct run run;
	int err;

	if (length < sizeof(*message) || message->answer != WEIR_ANSWER_PING ||
	    message->job >= WEIR_MAX_JOBS || message->seat >= WEIR_MAX_RANKS)
		return 0;
	err = run_load(&run, io->state, message->job);
	if (err || !(run_live_seats(&run) & RANK_BIT(message->seat)) ||
	    run.members[message->seat].nonce != message->nonce)
		return err;
	run.members[message->seat].dead = WEIR_DEAD_GONE;
	return run_save_member(&run, message->seat);
}
