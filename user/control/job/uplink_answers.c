// SPDX-License-Identifier: MIT
#include "control/job/uplink_answers.h"

#include "common/handshake.h"
#include "common/packet.h"
#include "common/share.h"
#include "control/job/join_answer.h"
#include "control/job/launches.h"
#include "control/job/uplink.h"
#include "control/state/map.h"

static int start(const struct join_io *io, struct run *run, const struct weir_join *answer,
		 const struct key *key)
{
	struct weir_share share = run_share(run, run->job.members);
	struct weir_job *job = &run->job;
	int err;

	/* A member has come or gone just as the parent started. */
	if (!share_equal(&share, &answer->share) || !run_is_probed(run) ||
	    launch_is_in_doubt(run, now_ns()))
		return uplink_leave(io, run);
	err = launch_take_job(io, run) ?: run_agree(run);
	if (err || !packet_terms_are_possible(answer->payload, answer->window, answer->burst) ||
	    answer->payload > job->payload || answer->window > job->window)
		return err ?: uplink_leave(io, run);
	job->burst =
		MIN(packet_burst_for(answer->payload, job->payload, job->burst), answer->burst);
	job->copied_burst = packet_burst_for(answer->payload, job->payload, job->copied_burst);
	job->payload = answer->payload;
	job->window = answer->window;
	job->threads = MIN(answer->threads, WEIR_MAX_THREADS);
	job->copied_burst = MIN(job->copied_burst, MAX(answer->copied_burst, 1));
	job->run = answer->run;
	err = map_set(run->state->uplinks, answer->epoch, &run->index) ?: run_start(run);
	if (!err)
		join_answer_send(io, run, key, job->members);
	return err;
}

/*
 * By echoing the parent's new roster number, this box will say that all its members are alive. So
 * it first has them echo a new number of its own.
 */
static int check_members(const struct join_io *io, struct run *run, const struct key *key)
{
	int err;

	run->job.roster++;
	err = run_save_job(run);
	if (!err && run->job.uplink.joined == run->job.size)
		join_answer_send(io, run, key, run->job.members);
	return err;
}

/* Each box passes down the highest epoch above it, so in a circle one of them hears its own. */
static enum weir_answer refusal_in(const struct weir_join *answer, bool admitted,
				   const struct weir_job *job)
{
	if (answer->run == job->epoch)
		return WEIR_ANSWER_CIRCLE;
	return admitted ? answer->upstream : answer->answer;
}

static int take_answer(const struct join_io *io, struct run *run, struct weir_join *answer,
		       const struct key *key)
{
	struct weir_uplink *uplink = &run->job.uplink;
	enum handshake_event event = handshake_read(answer, uplink->nonce, uplink->cookie, key);
	bool changed;

	if (event == HANDSHAKE_IGNORED || event == HANDSHAKE_SAME_COOKIE)
		return 0;
	if (event == HANDSHAKE_NEW_COOKIE)
		return uplink_send_request(io, run);
	uplink->present = answer->present;
	uplink->joined = answer->joined;
	uplink->size = answer->size;
	uplink->refusal = refusal_in(answer, event == HANDSHAKE_ADMITTED, &run->job);
	run->job.run = MAX(run->job.epoch, answer->run);
	run->job.obstacle.host = answer->host;
	run->job.obstacle.silent_ms = answer->silent_ms;
	run->job.obstacle.rivals = answer->rivals;
	/* The parent soon stops reporting a clash, so it is passed down to all at once. */
	if (uplink->refusal == WEIR_ANSWER_CLASH)
		join_answer_send(io, run, key, run->job.members);
	if (event != HANDSHAKE_ADMITTED)
		return run_save_job(run);

	changed = answer->roster != uplink->roster || answer->epoch != uplink->epoch;
	uplink->roster = answer->roster;
	uplink->token = answer->token;
	uplink->result_token = answer->result_token;
	uplink->epoch = answer->epoch;
	uplink->job = answer->job;
	uplink->seat = answer->seat;
	uplink->quorum = answer->quorum;
	uplink->deadline_us = answer->deadline_us;
	if (answer->answer == WEIR_ANSWER_RUNNING)
		return start(io, run, answer, key);
	return changed ? check_members(io, run, key) : run_save_job(run);
}

static int find_by_nonce(const struct state *state, __u64 nonce)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (int i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (nonce && jobs[i].uplink.nonce == nonce &&
		    jobs[i].uplink.own_epoch == jobs[i].epoch)
			return i;
	return err ?: -ENOENT;
}

int uplink_hear(const struct join_io *io, struct weir_join *answer, const struct weir_path *path)
{
	int index = find_by_nonce(io->state, answer->nonce), err;
	struct run run;
	struct key key;

	/* A dead worker's host answers a ping by ICMP, but a box's port stays open. */
	if (index == -ENOENT && answer->answer == WEIR_ANSWER_PING) {
		answer->prefix.kind = WEIR_KIND_JOIN;
		join_io_send(io, answer, path);
	}
	if (index < 0)
		return index == -ENOENT ? 0 : index;
	err = run_load(&run, io->state, index);
	err = err ?: map_get(io->state->job_keys, index, key.digest);
	if (err || run.job.state != WEIR_JOB_JOINING)
		return err;
	return take_answer(io, &run, answer, &key);
}
