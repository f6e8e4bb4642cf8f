// SPDX-License-Identifier: MIT
#include "control/admit.h"

#include <sodium.h>

#include "common/ranks.h"
#include "control/jobs.h"
#include "control/listeners.h"
#include "control/map.h"
#include "control/route.h"

#define PING_AFTER_NS (2 * WEIR_HEARTBEAT_MS * NS_PER_MS)

/* One request being handled. */
struct visit {
	const struct admitter *admitter;
	const struct weir_join *request;
	const struct weir_path *path;
	struct run run;
	struct key key;
};

static struct weir_join new_answer(enum weir_answer answer, __u64 nonce)
{
	return (struct weir_join){ .prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_ANSWER },
				   .answer = answer,
				   .nonce = nonce };
}

static int reply(const struct visit *visit, const struct weir_join *answer)
{
	visit->admitter->send(visit->admitter->context, answer, visit->path);
	return 0;
}

static int refuse(const struct visit *visit, enum weir_answer why)
{
	struct weir_join answer = new_answer(why, visit->request->nonce);
	const struct weir_job *job = &visit->run.job;

	if (why >= WEIR_ANSWER_ADMITTED) {
		answer.size = why == WEIR_ANSWER_TOO_LARGE ? job->max_ranks : job->size;
		answer.present = run_live_ranks(&visit->run);
		join_sign(&answer, &visit->key);
	}
	return reply(visit, &answer);
}

static void send_grant(const struct visit *visit, unsigned int rank)
{
	const struct weir_member *member = &visit->run.members[rank];
	const struct weir_job *job = &visit->run.job;
	struct weir_join answer = new_answer(job->state == WEIR_JOB_RUNNING ? WEIR_ANSWER_RUNNING :
									      WEIR_ANSWER_ADMITTED,
					     member->nonce);

	answer.rank = rank;
	answer.size = job->size;
	answer.roster = job->roster;
	answer.payload = job->payload;
	answer.window = job->window;
	answer.burst = job->burst;
	answer.copied_burst = job->copied_burst;
	answer.token = member->token;
	answer.result_token = job->result_token;
	answer.present = job->members;
	answer.epoch = job->epoch;
	answer.lease_ms = job->lease_ms;
	answer.job = visit->run.index;
	join_mask_tokens(&answer, &visit->key);
	join_sign(&answer, &visit->key);
	visit->admitter->send(visit->admitter->context, &answer, &member->path);
}

/* Good from one address and for one run, so a recorded join is of no use elsewhere or later. */
static void make_cookie(const struct visit *visit, __u8 *cookie)
{
	struct {
		struct weir_endpoint peer;
		__u32 epoch;
	} facts = { visit->path->peer, visit->run.job.epoch };

	crypto_generichash(cookie, WEIR_COOKIE_LEN, (const __u8 *)&facts, sizeof(facts),
			   visit->admitter->secret.digest, WEIR_KEY_LEN);
}

static bool is_member(const struct visit *visit)
{
	const struct weir_member *member = &visit->run.members[visit->request->rank];

	return (visit->run.job.members & RANK_BIT(visit->request->rank)) &&
	       member->nonce == visit->request->nonce &&
	       endpoint_equal(&member->path.peer, &visit->path->peer);
}

/* Returns 0 if the worker may become a member. */
static enum weir_answer objection(const struct visit *visit)
{
	const struct weir_join *request = visit->request;
	const struct run *run = &visit->run;

	if (request->size > run->job.max_ranks)
		return WEIR_ANSWER_TOO_LARGE;
	if (run->job.state == WEIR_JOB_IDLE)
		return 0;
	if (run->job.state == WEIR_JOB_RUNNING)
		return WEIR_ANSWER_BUSY;
	if (request->size != run->job.size)
		return WEIR_ANSWER_OTHER_SIZE;
	if (run->job.members & RANK_BIT(request->rank))
		return WEIR_ANSWER_RANK_TAKEN;
	/* A result is one frame, copied, and its IP header cannot change size. */
	if (addr_family(&run->members[__builtin_ctzll(run->job.members)].path.peer.addr) !=
	    addr_family(&visit->path->peer.addr))
		return WEIR_ANSWER_OTHER_FAMILY;
	return 0;
}

static int take_newcomer(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	enum weir_answer why = objection(visit);
	struct weir_path path = *visit->path;
	struct run *run = &visit->run;
	int err;

	if (why)
		return refuse(visit, why);
	err = route_resolve(run->state, &path);
	if (err)
		return refuse(visit, err == -EAGAIN ? WEIR_ANSWER_UNRESOLVED : WEIR_ANSWER_NO_PATH);
	err = listeners_add_aggregation(run->state, &path.local);
	err = err ?: run_admit(run, request->rank, request->size, request->nonce, &path);
	if (err)
		return err == -ENOSPC ? refuse(visit, WEIR_ANSWER_NO_ROOM) : err;
	/* Once all have joined, each must show that it is still alive. */
	for_each_rank(rank, run->job.members == all_ranks(run->job.size) ? run->job.members :
									   RANK_BIT(request->rank))
		send_grant(visit, rank);
	return 0;
}

static int hear_member(struct visit *visit)
{
	const struct weir_join *request = visit->request;
	uint64_t tell = RANK_BIT(request->rank);
	struct run *run = &visit->run;
	struct weir_member *member = &run->members[request->rank];
	int err;

	member->joined_ns = now_ns();
	/* Requests may be reordered, and a late one must not take anything back. */
	member->roster = MAX(member->roster, MIN(request->roster, run->job.roster));
	if (!member->payload && request->payload >= WEIR_MIN_PAYLOAD && request->window &&
	    request->burst) {
		member->payload = request->payload - request->payload % WEIR_PAYLOAD_STEP;
		member->window = request->window;
		member->burst = request->burst;
	}
	err = run_save_member(run, request->rank);
	if (!err && run_is_ready(run)) {
		err = run_start(run);
		tell = run->job.members;
	}
	if (err)
		return err;
	for_each_rank(rank, tell)
		send_grant(visit, rank);
	return 0;
}

static int open_job(struct visit *visit, int index)
{
	const struct state *state = visit->admitter->state;
	int err = map_get(state->job_keys, index, visit->key.digest);

	err = err ?: run_load(&visit->run, state, index);
	return err ?: run_expire(&visit->run, now_ns());
}

int admit_request(const struct admitter *admitter, struct weir_join *request, size_t length,
		  const struct weir_path *path)
{
	struct visit visit = { .admitter = admitter, .request = request, .path = path };
	struct weir_join challenge;
	int index, err;

	if (length < sizeof(*request) || request->prefix.magic != WEIR_MAGIC ||
	    request->prefix.kind != WEIR_KIND_JOIN)
		return 0;
	if (request->prefix.version != WEIR_WIRE_VERSION)
		return refuse(&visit, WEIR_ANSWER_BAD_VERSION);
	if (request->job_name[WEIR_NAME_LEN - 1] || request->size > WEIR_MAX_RANKS ||
	    request->rank >= request->size)
		return 0;
	index = job_find(admitter->state, request->job_name);
	if (index < 0)
		return index == -ENOENT ? refuse(&visit, WEIR_ANSWER_NO_JOB) : index;
	err = open_job(&visit, index);
	if (err)
		return err;

	challenge = new_answer(WEIR_ANSWER_CHALLENGE, request->nonce);
	make_cookie(&visit, challenge.cookie);
	if (sodium_memcmp(challenge.cookie, request->cookie, WEIR_COOKIE_LEN))
		return reply(&visit, &challenge);
	if (!join_is_signed(request, &visit.key))
		return refuse(&visit, WEIR_ANSWER_BAD_KEY);
	err = request->subset ? job_open_subset(&visit.run, request->subset, &visit.key) : 0;
	if (err)
		return err == -ENOSPC ? refuse(&visit, WEIR_ANSWER_NO_ROOM) : err;
	return is_member(&visit) ? hear_member(&visit) : take_newcomer(&visit);
}

void admit_ping_silent(const struct admitter *admitter, const struct run *run, uint64_t now)
{
	for_each_rank(rank, run_live_ranks(run)) {
		struct weir_join ping = new_answer(WEIR_ANSWER_PING, run->members[rank].nonce);

		if (run_silence_ns(run, rank, now) < PING_AFTER_NS)
			continue;
		ping.job = run->index;
		ping.rank = rank;
		admitter->send(admitter->context, &ping, &run->members[rank].path);
	}
}

int admit_bounce(const struct admitter *admitter, const struct weir_join *message, size_t length)
{
	struct run run;
	int err;

	if (length < sizeof(*message) || message->answer != WEIR_ANSWER_PING ||
	    message->job >= WEIR_MAX_JOBS || message->rank >= WEIR_MAX_RANKS)
		return 0;
	err = run_load(&run, admitter->state, message->job);
	if (err || !(run_live_ranks(&run) & RANK_BIT(message->rank)) ||
	    run.members[message->rank].nonce != message->nonce)
		return err;
	run.members[message->rank].dead = true;
	return run_save_member(&run, message->rank);
}
