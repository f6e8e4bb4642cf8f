// SPDX-License-Identifier: MIT
#include "control/job/join_answer.h"

#include "common/ranks.h"

/* How long after a host was found unable to join the job's other members may come. */
#define ABSENT_NS (10 * NS_PER_S)

struct weir_join join_answer_new(enum weir_answer answer, __u64 nonce)
{
	return (struct weir_join){ .prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_ANSWER },
				   .answer = answer,
				   .nonce = nonce };
}

void join_answer_describe(struct weir_join *answer, const struct weir_obstacle *obstacle)
{
	answer->rivals = obstacle->rivals;
	answer->host = obstacle->host;
	answer->silent_ms = obstacle->silent_ms;
	if (!obstacle->answer)
		return;
	answer->present = obstacle->ranks;
	answer->joined = obstacle->count;
}

static struct weir_join describe_run(const struct run *run)
{
	const struct weir_job *job = &run->job;
	struct weir_share share = run_share(run, job->members);
	struct weir_join answer = join_answer_new(
		job->state == WEIR_JOB_RUNNING ? WEIR_ANSWER_RUNNING : WEIR_ANSWER_ADMITTED, 0);

	answer.size = job->size;
	answer.roster = job->roster;
	answer.payload = job->payload;
	answer.window = job->window;
	answer.threads = job->threads;
	answer.burst = job->burst;
	answer.copied_burst = job->copied_burst;
	answer.result_token = job->result_token;
	answer.present = share.low;
	answer.joined = share.count;
	answer.epoch = job->epoch;
	answer.run = job->run;
	answer.shape = job->shape;
	answer.lease_ms = job->lease_ms;
	answer.quorum = weir_run_quorum(job);
	answer.deadline_us = job->deadline_us;
	answer.job = run->index;
	if (job->parent.port) {
		answer.upstream = job->uplink.refusal;
		answer.present = job->uplink.present;
		answer.joined = job->uplink.joined;
		answer.size = job->uplink.size;
		answer.deadline_us = job->uplink.deadline_us;
	}
	answer.upstream = job->obstacle.answer ?: answer.upstream;
	join_answer_describe(&answer, &job->obstacle);
	return answer;
}

/* A temporary box serves one launch, so there the host concerns even ranks that come much later. */
static bool misses_host(const struct run *run, const struct absent_host *absent)
{
	return absent->at_ns && !strcmp(absent->job, run->job.name) &&
	       (run->state->settings.temporary || now_ns() - absent->at_ns < ABSENT_NS);
}

void join_answer_send(const struct join_io *io, const struct run *run, const struct key *key,
		      uint64_t seats)
{
	const struct absent_host *absent = &io->cookies->absent;
	struct weir_join common = describe_run(run);

	if (common.answer == WEIR_ANSWER_ADMITTED && !common.upstream && misses_host(run, absent)) {
		common.host = absent->host;
		common.traits = absent->traits;
	}
	for_each_rank(seat, seats) {
		const struct weir_member *member = &run->members[seat];
		struct weir_join answer = common;

		answer.nonce = member->nonce;
		answer.seat = seat;
		answer.rank = member->rank;
		answer.share = member->share;
		answer.revision = member->revision;
		answer.token = member->token;
		if (answer.answer == WEIR_ANSWER_ADMITTED)
			answer.payload = run_payload_limit(run, &member->path);
		join_mask_tokens(&answer, key);
		join_sign(&answer, key);
		join_io_send(io, &answer, &member->path);
	}
}
