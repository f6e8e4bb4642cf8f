// SPDX-License-Identifier: MIT
#include "control/job/join_answer.h"

#include "common/ranks.h"

/* How long after a join with a wrong key the job's other members may come. */
#define WRONG_KEY_NS (10 * NS_PER_S)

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

void join_answer_send(const struct join_io *io, const struct run *run, const struct key *key,
		      uint64_t seats)
{
	const struct wrong_key *wrong = &io->cookies->wrong_key;
	struct weir_join common = describe_run(run);

	if (common.answer == WEIR_ANSWER_ADMITTED && !common.upstream && wrong->at_ns &&
	    now_ns() - wrong->at_ns < WRONG_KEY_NS && !strcmp(wrong->job, run->job.name))
		common.host = wrong->host;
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
