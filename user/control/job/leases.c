// SPDX-License-Identifier: MIT
#include "control/job/leases.h"

#include "common/ranks.h"
#include "common/share.h"
#include "control/job/join_answer.h"

/* A joining worker repeats its request several times a second, so its lease can be short. */
#define JOINING_LEASE_NS (3 * NS_PER_S)
#define QUIET_NS	 (3 * WEIR_HEARTBEAT_MS * NS_PER_MS)
#define PING_AFTER_NS	 (2 * WEIR_HEARTBEAT_MS * NS_PER_MS)
/* Hosts that have vanished look like suspended ones, and must not keep their slots for ever. */
#define LONGEST_SUSPENSION_NS (7 * 24 * 3600 * NS_PER_S)

static bool has_left(const struct run *run, unsigned int seat)
{
	return run->presence[seat].left_token == run->members[seat].token;
}

/* WEIR_CAUSES if the member has reported no trouble. */
static enum weir_cause trouble_at(const struct run *run, unsigned int seat)
{
	const struct weir_presence *presence = &run->presence[seat];

	return presence->troubled_token == run->members[seat].token ? presence->trouble.cause :
								      WEIR_CAUSES;
}

/* The members that can take part in another call. */
static uint64_t able_seats(const struct run *run)
{
	uint64_t seats = 0;

	for_each_rank(seat, run_live_seats(run))
		if (trouble_at(run, seat) == WEIR_CAUSES)
			seats |= RANK_BIT(seat);
	return seats;
}

/* Those, and the members that may only be stopped, since all that is wrong is their silence. */
static uint64_t wakeable_seats(const struct run *run)
{
	uint64_t seats = 0;

	for_each_rank(seat, run->job.members)
		if (!has_left(run, seat) && run->members[seat].dead != WEIR_DEAD_GONE &&
		    (trouble_at(run, seat) == WEIR_CAUSES ||
		     weir_is_silence(trouble_at(run, seat))))
			seats |= RANK_BIT(seat);
	return seats;
}

uint64_t run_quiet_ns(const struct run *run)
{
	return MIN(QUIET_NS, run->job.lease_ms * NS_PER_MS / 2);
}

uint64_t run_pause_ns(const struct run *run, uint64_t now)
{
	uint64_t shortest = UINT64_MAX;

	for_each_rank(seat, run->job.members)
		shortest = MIN(shortest, run_silence_ns(run, seat, now));
	return shortest;
}

bool run_is_intact(const struct run *run, uint64_t now)
{
	return run->job.state == WEIR_JOB_RUNNING && able_seats(run) == run->job.members &&
	       run_pause_ns(run, now) <= run_quiet_ns(run);
}

uint64_t run_gone_ranks(const struct run *run)
{
	const uint64_t live = run_live_seats(run);
	uint64_t gone = 0;

	for_each_rank(seat, run->job.members) {
		const enum weir_cause cause = trouble_at(run, seat);

		/* If a host's leader is gone, the other ranks of that host may well be alive. */
		if (!(live & RANK_BIT(seat)) && !(run->members[seat].traits & WEIR_TRAIT_BOX))
			gone |= share_of(run->members[seat].rank).low;
		if (cause == WEIR_CAUSE_DEAD || cause == WEIR_CAUSE_SILENT)
			gone |= share_of(run->presence[seat].trouble.rank).low;
	}
	return gone;
}

bool run_has_lost_box(const struct run *run)
{
	for_each_rank(seat, run->job.members)
		if (weir_has_lost_box(&run->members[seat], &run->presence[seat]))
			return true;
	return false;
}

int run_end(struct run *run)
{
	run->job.uplink.lost = run_lost_rank(run);
	return run_reset(run);
}

static int expire_joining(struct run *run, uint64_t now)
{
	uint64_t gone = run->job.members & ~run_live_seats(run);

	for_each_rank(seat, run->job.members)
		if (run_silence_ns(run, seat, now) > JOINING_LEASE_NS)
			gone |= RANK_BIT(seat);
	if (!gone)
		return 0;
	return gone == run->job.members ? run_reset(run) : run_dismiss(run, gone);
}

static enum weir_death death_of(const struct run *run, unsigned int seat, uint64_t now)
{
	uint64_t silence = run_silence_ns(run, seat, now);
	uint64_t since_pause = now - MIN(run->job.paused_ns, now);

	/* A refused ping counts only while the member is silent: a firewall may have sent it. */
	if (run->members[seat].dead == WEIR_DEAD_GONE && silence > WEIR_HEARTBEAT_MS * NS_PER_MS)
		return WEIR_DEAD_GONE;
	return MIN(silence, since_pause) > run->job.lease_ms * NS_PER_MS ? WEIR_DEAD_SILENT : 0;
}

/*
 * A lease exists to keep ranks from waiting for one that is lost. While all are silent, as under
 * 'scontrol suspend', none is waiting. So their leases start anew when the first of them wakes.
 */
static int expire_running(struct run *run, uint64_t now)
{
	struct weir_job *job = &run->job;
	const uint64_t pause = run_pause_ns(run, now), broken_before = job->broken_ns;
	const bool paused = pause > run_quiet_ns(run) && wakeable_seats(run) == job->members;
	const bool was_suspended = job->suspended;
	int err = 0;

	if (paused)
		job->paused_ns = now;
	for_each_rank(seat, job->members) {
		enum weir_death dead = death_of(run, seat, now);

		if (dead == run->members[seat].dead || has_left(run, seat))
			continue;
		run->members[seat].dead = dead;
		err = err ?: run_save_member(run, seat);
	}
	if (err || !run_live_seats(run) || pause > LONGEST_SUSPENSION_NS)
		return err ?: run_end(run);
	job->suspended = paused && pause > job->lease_ms * NS_PER_MS;
	job->broken_ns = run_is_intact(run, now) ? 0 : job->broken_ns ?: now;
	if (paused || job->suspended != was_suspended || job->broken_ns != broken_before)
		return run_save_job(run);
	return 0;
}

int run_expire(struct run *run, uint64_t now)
{
	if (run->job.state == WEIR_JOB_JOINING)
		return expire_joining(run, now);
	return run->job.state == WEIR_JOB_RUNNING ? expire_running(run, now) : 0;
}

void leases_ping_silent(const struct join_io *io, const struct run *run, uint64_t now)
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

int leases_take_returned_ping(const struct join_io *io, const struct weir_join *message,
			      size_t length)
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
