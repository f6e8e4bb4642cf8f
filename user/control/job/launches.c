// SPDX-License-Identifier: MIT
#include "control/job/launches.h"

#include "common/ranks.h"
#include "common/share.h"
#include "control/job/jobs.h"
#include "control/job/leases.h"
#include "control/job/uplink.h"

/* Time for the ranks of a run that one has left to fetch their last result, or hear of a death. */
#define ABANDONED_AFTER_NS (2 * NS_PER_S)
/* A second claim is forgotten unless it is repeated within this. */
#define CLAIM_NS NS_PER_S
/* A member that waits repeats its request several times within this. */
#define WAITING_NS NS_PER_S
/* How long a second claim by a box may be our own ranks, come back through a circle of parents. */
#define CIRCLE_NS (2 * NS_PER_S)
/* The bounds of the wait for another launch of the same name. */
#define LEAST_WAIT_NS (200 * NS_PER_MS)
#define MOST_WAIT_NS  (2 * NS_PER_S)
/* How long after a clash more ranks of the same launches may come. */
#define AFTER_CLASH_NS (5 * NS_PER_S)
/* How late a launch's last ranks may come. The first is a worker's default join timeout. */
#define LATE_NS		(300 * NS_PER_S)
#define LATE_UNNAMED_NS (2 * AFTER_CLASH_NS)

#define LOG_LAUNCH(io, job, format, ...)                                 \
	logger_say(io->logger, "job %s: launch %s " format, (job)->name, \
		   job_launch_text(job).text, ##__VA_ARGS__)

static bool gathers(const struct weir_job *job, __u64 launch)
{
	return job->state == WEIR_JOB_JOINING && job->launch == launch;
}

int launch_open(struct run *run, const struct weir_join *request, const struct key *key,
		unsigned int *rivals)
{
	const struct weir_job *job = &run->job;
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(run->state, jobs), own = -1, spare = -1;

	if (err)
		return err;
	*rivals = job->state == WEIR_JOB_JOINING && job->launch != request->launch;
	for (int i = 0; i < WEIR_MAX_JOBS; i++) {
		if (!job_is_launch_of(&jobs[i], run->index))
			continue;
		if (gathers(&jobs[i], request->launch))
			own = i;
		else if (jobs[i].state == WEIR_JOB_IDLE)
			spare = i;
		else
			++*rivals;
	}
	if (own >= 0)
		return run_load(run, run->state, own) ?: run_expire(run, now_ns());
	if (job->state == WEIR_JOB_IDLE || gathers(job, request->launch))
		return 0;
	if (*rivals >= JOB_MAX_LAUNCHES)
		return -EMLINK;
	return spare >= 0 ? run_load(run, run->state, spare) : job_add_launch(run, jobs, key);
}

bool launch_find_waiting(const struct run *owner, const struct weir_join *request,
			 struct weir_addr *host)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct run run;

	if (jobs_read(owner->state, jobs))
		return false;
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++) {
		if ((i != owner->index && !job_is_launch_of(&jobs[i], owner->index)) ||
		    !gathers(&jobs[i], request->launch) || jobs[i].size != request->size ||
		    run_load(&run, owner->state, i) ||
		    (run_share(&run, run.job.members).low & share_of(request->rank).low))
			continue;
		for_each_rank(seat, run_live_seats(&run)) {
			*host = run.members[seat].path.peer.addr;
			if (now_ns() < run.members[seat].joined_ns + WAITING_NS)
				return true;
		}
	}
	return false;
}

bool launch_is_in_doubt(const struct run *run, uint64_t now)
{
	return run->job.obstacle.answer == WEIR_ANSWER_CLASH ||
	       (run->job.claimed_ns && now < run->job.claimed_ns + CLAIM_NS);
}

/* Marks the launch as failed. Its members learn that from their next answers, and leave. */
static int refuse_all(const struct join_io *io, struct run *run, uint64_t ranks)
{
	run->job.obstacle = (struct weir_obstacle){ .answer = WEIR_ANSWER_CLASH, .ranks = ranks };
	return run_save_job(run) ?: uplink_report(io, run);
}

int launch_fail(const struct join_io *io, struct run *run, uint64_t ranks)
{
	const struct weir_setback clash = { run->job.launch, ranks, now_ns() };
	struct run owner;
	int err = 0;

	if (run->job.obstacle.answer == WEIR_ANSWER_CLASH)
		return 0;
	LOG_LAUNCH(
		io, &run->job,
		"fails: two workers claim %s; if two launches have this name, give each its own WEIR_LAUNCH",
		ranks ? ranks_text(ranks).text : "one rank");
	if (job_is_launch(&run->job)) {
		err = run_load(&owner, run->state, run->job.owner);
		owner.job.clash = clash;
		err = err ?: run_save_job(&owner);
	} else {
		run->job.clash = clash;
	}
	return err ?: refuse_all(io, run, ranks);
}

static bool may_be_circle(const struct weir_job *job, const struct weir_join *request, uint64_t now)
{
	return job->parent.port && (request->traits & WEIR_TRAIT_BOX) &&
	       now < job->doubted_ns + CIRCLE_NS;
}

/*
 * The first claim may be that of a worker that has died or been stopped since, or of a host's
 * leader that no longer speaks for the rank. So the members must echo a new roster, which shows
 * that they are alive and still claim what they did.
 */
int launch_contest(const struct join_io *io, struct run *run, const struct weir_join *request,
		   uint64_t seats)
{
	uint64_t now = now_ns();

	/* With one rank, two launches cannot mix. */
	if (run->job.size == 1)
		return 0;
	run->job.claimant = request->nonce;
	if (!launch_is_in_doubt(run, now)) {
		run->job.roster++;
		run->job.doubted_ns = now;
	} else if (run_has_echoed(run, seats) && !may_be_circle(&run->job, request, now)) {
		return launch_fail(io, run, run_share(run, seats).low & request->share.low);
	}
	run->job.claimed_ns = now;
	return run_save_job(run);
}

struct weir_obstacle launch_as_obstacle(const struct run *running, uint64_t now)
{
	uint64_t live = run_live_seats(running), longest = 0;
	struct weir_share share = run_share(running, live);
	struct weir_obstacle obstacle = { .answer = WEIR_ANSWER_BUSY,
					  .ranks = share.low,
					  .count = share.count };

	for_each_rank(seat, live) {
		uint64_t silence = run_silence_ns(running, seat, now);

		if (silence < longest)
			continue;
		longest = silence;
		obstacle.host = running->members[seat].path.peer.addr;
	}
	if (longest > run_quiet_ns(running))
		obstacle.silent_ms = MIN(longest / NS_PER_MS, UINT32_MAX);
	return obstacle;
}

bool launch_is_abandoned(const struct run *running, uint64_t now)
{
	return running->job.broken_ns && now > running->job.broken_ns + ABANDONED_AFTER_NS;
}

/*
 * Under a name that other launches may have, the ranks that make up a whole job may be some of
 * each. Then more are about to come, so it waits for them as long again as these took.
 */
static bool has_waited_for_rivals(const struct weir_job *job, uint64_t now)
{
	uint64_t wait = MIN(MAX(job->revised_ns - job->begun_ns, LEAST_WAIT_NS), MOST_WAIT_NS);

	return (job->launch & WEIR_LAUNCH_UNIQUE) || job->size == 1 ||
	       now >= job->revised_ns + wait;
}

/*
 * Ranks that come just after a clash may be the last of those launches, whose peers have failed
 * already, or the first of a new one. They are the former if no more follow.
 */
static bool is_rest_of_clash(const struct weir_job *job, const struct weir_setback *clash,
			     uint64_t now)
{
	return clash->at_ns && clash->launch == job->launch && job->begun_ns > clash->at_ns &&
	       job->begun_ns < clash->at_ns + AFTER_CLASH_NS &&
	       now > job->revised_ns + AFTER_CLASH_NS;
}

/*
 * Ranks that another run keeps out give up after some seconds. If that run then ends, the rest of
 * their launch would wait for them in vain. Returns those that are gone, of the ranks below 64.
 */
static uint64_t ranks_that_gave_up(const struct weir_job *job, const struct weir_setback *kept_out,
				   uint64_t present)
{
	const uint64_t late = job->launch & WEIR_LAUNCH_UNIQUE ? LATE_NS : LATE_UNNAMED_NS;

	if (kept_out->launch != job->launch || job->begun_ns > kept_out->at_ns + late)
		return 0;
	/* One of them is back after all had left, so the launch is trying again. */
	if (job->begun_ns > kept_out->at_ns && (present & kept_out->ranks))
		return 0;
	return kept_out->ranks & ~present;
}

/* Notes the ranks of the run's launch that are being turned away, or that there are none now. */
static int note_kept_out(struct run *run, struct run *holder, uint64_t ranks)
{
	struct run *owner = job_is_launch(&run->job) ? holder : run;
	struct weir_setback *kept_out = &owner->job.kept_out;
	const bool own = kept_out->launch == run->job.launch;

	if (ranks ? own && kept_out->ranks == ranks && kept_out->at_ns > run->job.begun_ns :
		    !own || !kept_out->ranks)
		return 0;
	*kept_out = (struct weir_setback){ run->job.launch, ranks, now_ns() };
	return run_save_job(owner);
}

/* Keeps the obstacle for the answers to report, and saves and logs it if it is of a new kind. */
static int note_obstacle(const struct join_io *io, struct run *run, struct weir_obstacle obstacle)
{
	bool changed = obstacle.answer != run->job.obstacle.answer;

	if (changed && obstacle.answer == WEIR_ANSWER_BUSY)
		LOG_LAUNCH(io, &run->job, "is kept out by a run that has a rank at %s",
			   addr_text(&obstacle.host).text);
	run->job.obstacle = obstacle;
	return changed ? run_save_job(run) : 0;
}

int launch_review(const struct join_io *io, struct run *run, bool *may_start)
{
	const struct weir_share share = run_share(run, run->job.members);
	const bool whole = share_is_whole(&share, run->job.size);
	const uint64_t now = now_ns();
	struct weir_obstacle obstacle = { 0 };
	struct run holder;
	uint64_t gone;
	int err;

	*may_start = run_is_ready(run) && !launch_is_in_doubt(run, now);
	if (job_is_subset(&run->job) || run->job.obstacle.answer == WEIR_ANSWER_CLASH)
		return 0;
	err = run_load(&holder, run->state, run->job.owner);
	if (err)
		return err;
	*may_start &= has_waited_for_rivals(&run->job, now) &&
		      (holder.job.state != WEIR_JOB_RUNNING || launch_is_abandoned(&holder, now));
	if (!whole && is_rest_of_clash(&run->job, &holder.job.clash, now))
		return refuse_all(io, run, holder.job.clash.ranks);
	gone = ranks_that_gave_up(&run->job, &holder.job.kept_out, share.low);
	if (run_is_intact(&holder, now))
		obstacle = launch_as_obstacle(&holder, now);
	else if (gone && !whole)
		obstacle = (struct weir_obstacle){ .answer = WEIR_ANSWER_DESERTED, .ranks = gone };
	/* Until it starts, a rank of a whole launch may yet give up on what it heard last. */
	if (obstacle.answer || !whole || *may_start)
		err = note_kept_out(run, &holder, obstacle.answer ? share.low | gone : 0);
	return err ?: note_obstacle(io, run, obstacle);
}

/* The launch's own entry goes first, so a kill leaves the run in neither, and it gathers again. */
int launch_take_job(const struct join_io *io, struct run *run)
{
	const struct run chosen = *run;
	int err;

	if (!job_is_launch(&chosen.job))
		return 0;
	err = job_destroy(run) ?: run_load(run, chosen.state, chosen.job.owner);
	if (!err && run->job.members) {
		LOG_LAUNCH(io, &chosen.job, "takes the job from launch %s, which %s",
			   job_launch_text(&run->job).text,
			   run->job.state == WEIR_JOB_RUNNING ? "has lost ranks or is silent" :
								"has yet to gather");
		err = run_end(run);
	}
	return err ?: uplink_report(io, run) ?: run_adopt(run, &chosen);
}
