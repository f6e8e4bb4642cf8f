// SPDX-License-Identifier: MIT
#include "control/job/admit.h"

#include "common/packet.h"
#include "control/job/attempt.h"
#include "control/job/box_facts.h"
#include "control/job/jobs.h"
#include "control/job/join_answer.h"
#include "control/job/launches.h"
#include "control/job/leases.h"
#include "control/job/pool.h"
#include "control/job/tenants.h"
#include "control/job/uplink_answers.h"

/* Adds one to that field of weir_refusals. */
#define COUNT_REFUSAL(attempt, reason) \
	count_refusal(attempt, offsetof(struct weir_refused_joins, reason))

static int count_refusal(const struct join_attempt *attempt, size_t offset)
{
	struct weir_refused_joins counts;
	int err = map_get(attempt->io->state->refusals, 0, &counts);

	if (err)
		return err;
	++*(__u64 *)((char *)&counts + offset);
	return map_set(attempt->io->state->refusals, 0, &counts);
}

static bool means_no_room(int err)
{
	return err == -EAGAIN || err == -ENOSPC || err == -EDQUOT || err == -EMLINK;
}

/* Tells the sender of an error that means a no_room of room, and returns any other. */
static int refuse_for(const struct join_attempt *attempt, int err)
{
	if (!means_no_room(err))
		return err;
	if (err == -EAGAIN)
		return attempt_refuse(attempt, WEIR_ANSWER_CROWDED);
	attempt_refuse(attempt, err == -EDQUOT ? WEIR_ANSWER_OVER_QUOTA : WEIR_ANSWER_NO_ROOM);
	return COUNT_REFUSAL(attempt, no_room);
}

/* Loads the job and its key, or else the key of the tenant that may make it. */
static int open_job(struct join_attempt *attempt)
{
	const struct state *state = attempt->io->state;
	int index = job_find(state, attempt->request->job_name), err;

	attempt->tenant = -1;
	if (index == -ENOENT) {
		attempt->tenant = tenant_find_for_job(state, attempt->request->job_name);
		return MIN(attempt->tenant, 0) ?:
			       map_get(state->tenant_key, attempt->tenant, attempt->key.digest);
	}
	err = MIN(index, 0) ?: map_get(state->job_keys, index, attempt->key.digest);
	err = err ?: run_load(&attempt->run, state, index);
	return err ?: run_expire(&attempt->run, now_ns());
}

static void note_absence(const struct join_attempt *attempt)
{
	struct absent_host *absent = &attempt->io->cookies->absent;

	*absent = (struct absent_host){ .host = attempt->path->peer.addr,
					.traits = attempt->request->traits & WEIR_TRAITS_OF_ABSENCE,
					.at_ns = now_ns() };
	memcpy(absent->job, attempt->request->job_name, sizeof(absent->job));
}

/* The sender has proved its address and the key, so this may be larger than its request. */
static int send_with_facts(const struct join_attempt *attempt, const struct weir_join *answer,
			   __u32 ifindex)
{
	struct answer_with_facts both = { .answer = *answer };
	struct facts facts;
	int err = box_facts_collect(attempt->io, ifindex, &facts);

	if (err)
		return err;
	facts_seal(&both.facts, &facts, &attempt->key, answer->nonce);
	attempt->io->send(attempt->io->context, &both, sizeof(both), attempt->path);
	return 0;
}

/* Tells a worker or 'weir doctor' whether it could join. That takes no seat, and makes no job. */
static int answer_inquiry(const struct join_attempt *attempt)
{
	struct weir_join answer = join_answer_new(WEIR_ANSWER_WELCOME, attempt->request->nonce);
	struct weir_tenant tenant = { 0 };
	struct weir_path path = *attempt->path;
	const struct state *state = attempt->io->state;
	int err = attempt->tenant < 0 ? 0 : map_get(state->tenants, attempt->tenant, &tenant);

	if (err)
		return err;
	if (attempt->tenant >= 0 && tenant_check_job_name(attempt->request->job_name))
		return attempt_refuse(attempt, WEIR_ANSWER_BAD_NAME);
	answer.answer = attempt_find_path(attempt, &path) ?: answer.answer;
	answer.size = tenant.max_ranks ?: attempt->run.job.max_ranks;
	if ((attempt->request->traits & WEIR_TRAIT_HOSTS_ADD) && attempt->tenant < 0 &&
	    launch_find_waiting(&attempt->run, attempt->request, &answer.host)) {
		answer.answer = WEIR_ANSWER_OTHER_FORM;
		note_absence(attempt);
	}
	join_sign(&answer, &attempt->key);
	if ((attempt->request->traits & WEIR_TRAIT_MEASURE) && answer.answer == WEIR_ANSWER_WELCOME)
		return send_with_facts(attempt, &answer, path.ifindex);
	join_io_send(attempt->io, &answer, attempt->path);
	return 0;
}

static int make_job(struct join_attempt *attempt)
{
	const char *name = attempt->request->job_name;
	int err = tenant_make_job(&attempt->run, attempt->io->state, attempt->tenant, name,
				  &attempt->key);

	if (!err)
		++*cookies_absent_epoch(attempt->io->cookies, name);
	return err;
}

/* A subset cannot gather if one of its ranks has left the job. Once it runs, that is harmless. */
static int open_subset(struct join_attempt *attempt)
{
	const struct weir_join *request = attempt->request;
	struct run *run = &attempt->run;
	/* A subset of hosts begins at any of the job's stripes, and knows only the first one's run.
	 */
	const bool is_parent = run->job.state == WEIR_JOB_RUNNING &&
			       (run->job.run == request->run ||
				(run->job.stripe && run->job.launch == request->launch));
	const uint64_t gone = is_parent ? run_gone_ranks(run) & request->present : 0;
	int err = job_open_subset(attempt->io, run, request, &attempt->key);

	attempt->gone = run->job.state == WEIR_JOB_RUNNING ? 0 : gone;
	return err;
}

/* Finds or makes the entry that the sender belongs in. The caller answers a no_room of room. */
static int try_request(struct join_attempt *attempt)
{
	const struct weir_join *request = attempt->request;
	int err = attempt->tenant >= 0 ? make_job(attempt) : 0;

	if (err == -EINVAL)
		return attempt_refuse(attempt, WEIR_ANSWER_BAD_NAME);
	if (!err && request->subset)
		err = open_subset(attempt);
	else if (!err &&
		 !(attempt->run.job.state == WEIR_JOB_RUNNING && attempt_find_seat(attempt)))
		err = launch_open(&attempt->run, request, &attempt->key, &attempt->rivals);
	/* A box below has found a rank claimed twice. */
	if (!err && request->upstream == WEIR_ANSWER_CLASH &&
	    attempt->run.job.state == WEIR_JOB_JOINING)
		err = launch_fail(attempt->io, &attempt->run, request->present);
	if (err)
		return err;
	return attempt->gone ? attempt_refuse(attempt, WEIR_ANSWER_RANK_GONE) :
			       attempt_seat(attempt);
}

/* With no room to gather apart, a launch may still take the entry of a run that cannot go on. */
static int try_in_place(struct join_attempt *attempt, int no_room)
{
	int err = open_job(attempt);

	if (err || attempt->tenant >= 0 || attempt->run.job.state != WEIR_JOB_RUNNING)
		return err ?: no_room;
	if (!launch_is_abandoned(&attempt->run, now_ns()))
		return attempt_refuse(attempt, WEIR_ANSWER_BUSY);
	return run_end(&attempt->run) ?: try_request(attempt);
}

/* For a request that has proved the key. If there is no room, it ends idle runs and tries again. */
static int take_request(struct join_attempt *attempt)
{
	const __u32 tenant = attempt->tenant >= 0 ? attempt->tenant + 1U : attempt->run.job.tenant;
	int err = try_request(attempt), ended = 0;

	if (means_no_room(err) && !attempt->request->subset)
		err = try_in_place(attempt, err);
	if ((err == -EDQUOT || err == -ENOSPC) && !(attempt->request->traits & WEIR_TRAIT_MEASURE))
		ended = jobs_end_deserted(attempt->io, err == -EDQUOT ? tenant : POOL_ANY_TENANT);
	if (ended)
		err = MIN(ended, 0) ?: open_job(attempt) ?: try_request(attempt);
	return refuse_for(attempt, err);
}

/*
 * Remembers a host that joins with a wrong key or says that it has no box, until it comes with the
 * right key and does not say so. A host that is not under 'weir run' may well have no key at all.
 */
static bool note_key(const struct join_attempt *attempt, bool is_right)
{
	struct absent_host *absent = &attempt->io->cookies->absent;
	const __u8 traits = attempt->request->traits;

	if ((traits & WEIR_TRAIT_NO_BOX) || (!is_right && !(traits & WEIR_TRAIT_INQUIRY)))
		note_absence(attempt);
	else if (is_right && addr_equal(&absent->host, &attempt->path->peer.addr))
		absent->at_ns = 0;
	return is_right;
}

/*
 * A sender without a valid cookie gets one, and must sign its next request with it. The cookie
 * covers the job's epoch, so that a request which was delayed cannot enter the job's next run.
 */
static int authenticate(struct join_attempt *attempt)
{
	const struct weir_join *request = attempt->request;
	struct cookies *cookies = attempt->io->cookies;
	const __u32 epoch = attempt->tenant < 0 ? attempt->run.job.epoch :
						  *cookies_absent_epoch(cookies, request->job_name);
	const struct cookie_facts facts = { request->nonce, attempt->path->peer, epoch };
	struct weir_join challenge = join_answer_new(WEIR_ANSWER_CHALLENGE, request->nonce);
	uint64_t now = now_ns();
	struct cookie_generation *generation = cookies_check(cookies, &facts, now, request->cookie);

	if (!generation) {
		cookies_make(cookies, &facts, now, challenge.cookie);
		challenge.controller = cookies_controller(cookies);
		join_io_send(attempt->io, &challenge, attempt->path);
		return 0;
	}
	if (!note_key(attempt, join_is_signed(request, &attempt->key)))
		return attempt_refuse(attempt, WEIR_ANSWER_BAD_KEY) ?:
								      COUNT_REFUSAL(attempt, bad_key);
	if (!cookies_spend(generation, request->cookie, request->serial))
		return COUNT_REFUSAL(attempt, replayed);
	return request->traits & WEIR_TRAIT_INQUIRY ? answer_inquiry(attempt) :
						      take_request(attempt);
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
 * The XDP program answers every poll that it sees, so one gets here only through an interface that
 * Weir has been detached from. Its sender is told so, or it would wait for a whole lease.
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
	struct join_attempt attempt = { .io = io, .request = request, .path = path };
	int err;

	if (answer_stray_poll(io, (void *)request, length, path))
		return 0;
	/* A join of any version is as long as our answer, so that we amplify no flood. */
	if (length < sizeof(*request) || request->prefix.magic != WEIR_MAGIC)
		return COUNT_REFUSAL(&attempt, malformed);
	if (request->prefix.kind != WEIR_KIND_JOIN)
		return request->prefix.kind == WEIR_KIND_ANSWER ? uplink_hear(io, request, path) :
								  0;
	if (request->prefix.version != WEIR_WIRE_VERSION)
		return attempt_refuse(&attempt, WEIR_ANSWER_BAD_VERSION) ?:
			       COUNT_REFUSAL(&attempt, wire_version);
	/* A box below has sent back one of our pings, since it is no longer a member. */
	if (request->answer)
		return leases_take_returned_ping(io, request, length);
	if (!is_possible(request))
		return COUNT_REFUSAL(&attempt, malformed);
	err = open_job(&attempt);
	if (err == -ENOENT)
		return attempt_refuse(&attempt, WEIR_ANSWER_NO_JOB) ?:
								      COUNT_REFUSAL(&attempt, no_job);
	return err ?: authenticate(&attempt);
}
