// SPDX-License-Identifier: MIT
#include "control/job/uplink.h"

#include <sodium.h>

#include "common/packet.h"
#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/listeners.h"
#include "control/datapath/route.h"
#include "control/job/jobs.h"
#include "control/job/join_answer.h"
#include "control/job/launches.h"
#include "control/job/leases.h"
#include "control/state/map.h"
#include "control/sys/iface.h"

int uplink_forget(struct run *run)
{
	__u32 epoch = run->job.uplink.epoch;

	run->job.uplink = (struct weir_uplink){ 0 };
	return epoch ? map_unset(run->state->uplinks, epoch) : 0;
}

static void signal_parent(const struct join_sender *porter, const struct weir_uplink *uplink,
			  enum weir_kind kind, struct weir_trouble trouble)
{
	const struct session session = { .token = uplink->token,
					 .epoch = uplink->epoch,
					 .job = uplink->job,
					 .seat = uplink->seat };
	struct weir_hdr hdr;

	packet_init(&hdr, &session, kind);
	hdr.meta.trouble = trouble;
	packet_seal(&hdr, sizeof(hdr));
	porter->send(porter->context, &hdr, sizeof(hdr), &uplink->path);
}

static int leave(const struct join_sender *porter, struct run *run)
{
	if (run->job.uplink.token && run->job.uplink.lost.count)
		signal_parent(porter, &run->job.uplink, WEIR_KIND_ABORT,
			      (struct weir_trouble){ WEIR_CAUSE_DEAD, run->job.uplink.lost.rank });
	if (run->job.uplink.token)
		signal_parent(porter, &run->job.uplink, WEIR_KIND_LEAVE,
			      (struct weir_trouble){ 0 });
	return uplink_forget(run) ?: run_save_job(run);
}

/* The XDP program passes on what members report, but not that one has gone silent or left. */
static void report_running(const struct join_sender *porter, const struct run *run)
{
	uint64_t gone = run->job.members & ~run_live_seats(run);
	const struct weir_uplink *uplink = &run->job.uplink;
	struct weir_culprit silent = run_casualty(run);

	/* While its members are silent so is the box, or the root could not see that all ranks are.
	 */
	if (!gone &&
	    run_pause_ns(run, now_ns()) > run_quiet_ns(run) + WEIR_HEARTBEAT_MS * NS_PER_MS)
		return;
	signal_parent(porter, uplink, WEIR_KIND_ABORT,
		      (struct weir_trouble){ silent.count ? WEIR_CAUSE_SILENT : WEIR_CAUSE_WELL,
					     silent.rank });
	if (gone && !silent.count)
		signal_parent(porter, uplink, WEIR_KIND_ABORT,
			      (struct weir_trouble){ WEIR_CAUSE_LEFT,
						     run->members[__builtin_ctzll(gone)].rank });
}

/* A box cannot probe its way up, since the XDP program would take the echoes. */
static int state_needs(struct run *run, struct weir_join *request)
{
	const struct weir_path *path = &run->job.uplink.path;
	struct iface iface;
	int err = run_agree(run) ?: iface_by_index(path->ifindex, &iface);

	if (err)
		return err;
	request->payload =
		MIN(run->job.payload, packet_payload_for(addr_family(&path->peer.addr), iface.mtu));
	request->window = run->job.window;
	request->burst = run->job.burst;
	return 0;
}

static int send_request(const struct join_sender *porter, struct run *run)
{
	const struct weir_job *job = &run->job;
	struct weir_join request = {
		.prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_JOIN },
		.nonce = job->uplink.nonce,
		.launch = job->launch,
		.subset = job_is_subset(job) ? job->subset : 0,
		.rank = run->members[__builtin_ctzll(job->members)].rank,
		.size = job->size,
		.roster = run_has_echoed(run, job->members) ? job->uplink.roster : 0,
		.present = job->obstacle.ranks,
		.upstream = job->obstacle.answer,
		.traits = WEIR_TRAIT_BOX,
		.share = run_share(run, job->members),
		.revision = job->revision,
		.stripe = job->stripe,
		.stripes = job->stripes,
		.serial = ++run->job.uplink.serial,
	};
	struct key key;
	int err = map_get(run->state->job_keys, run->index, key.digest);

	if (run->state->settings.relay == WEIR_RELAY_ALL)
		request.traits |= WEIR_TRAIT_UNMERGED;
	memcpy(request.job_name, job->name, sizeof(job->name));
	memcpy(request.cookie, job->uplink.cookie, WEIR_COOKIE_LEN);
	err = err ?: run_is_probed(run) ? state_needs(run, &request) : 0;
	err = err ?: run_save_job(run);
	if (err)
		return err;
	join_sign(&request, &key);
	join_sender_send(porter, &request, &job->uplink.path);
	return 0;
}

static int report_joining(const struct join_sender *porter, struct run *run)
{
	struct weir_uplink *uplink = &run->job.uplink;

	if (!uplink->nonce) {
		*uplink = (struct weir_uplink){ .path = { .local.port = porter->port,
							  .peer = run->job.parent },
						.own_epoch = run->job.epoch,
						.nonce = run_random_token(),
						.refusal = WEIR_ANSWER_NO_PARENT };
	}
	if (!uplink->path.ifindex && route_resolve(run->state, &uplink->path))
		return run_save_job(run);
	return listeners_add_aggregation(run->state, &uplink->path.local) ?:
									    send_request(porter, run);
}

int uplink_report(const struct join_sender *porter, struct run *run)
{
	const struct weir_job *job = &run->job;
	int err = job->uplink.nonce && job->uplink.own_epoch != job->epoch ? leave(porter, run) : 0;

	if (err || !job->parent.port || !job->members)
		return err;
	if (job->state == WEIR_JOB_JOINING)
		return report_joining(porter, run);
	report_running(porter, run);
	return 0;
}

static int start(const struct join_sender *porter, struct run *run, const struct weir_join *answer,
		 const struct key *key)
{
	struct weir_share share = run_share(run, run->job.members);
	struct weir_job *job = &run->job;
	int err;

	/* A member has come or gone just as the parent started. */
	if (!share_equal(&share, &answer->share) || !run_is_probed(run) ||
	    launch_is_in_doubt(run, now_ns()))
		return leave(porter, run);
	err = launch_take_job(porter, run) ?: run_agree(run);
	if (err || !packet_terms_are_possible(answer->payload, answer->window, answer->burst) ||
	    answer->payload > job->payload || answer->window > job->window)
		return err ?: leave(porter, run);
	job->payload = answer->payload;
	job->window = answer->window;
	job->burst = MIN(job->burst, answer->burst);
	job->run = answer->run;
	err = map_set(run->state->uplinks, answer->epoch, &run->index) ?: run_start(run);
	if (!err)
		join_answer_send(porter, run, key, job->members);
	return err;
}

/* An echo of the parent's roster says that all below are alive, so they must first echo one. */
static int call_roll(const struct join_sender *porter, struct run *run, const struct key *key)
{
	int err;

	run->job.roster++;
	err = run_save_job(run);
	if (!err && run->job.uplink.joined == run->job.size)
		join_answer_send(porter, run, key, run->job.members);
	return err;
}

static bool is_grant(const struct weir_join *answer)
{
	return answer->answer == WEIR_ANSWER_ADMITTED || answer->answer == WEIR_ANSWER_RUNNING;
}

/* Each box passes down the highest epoch above it, so in a circle one of them hears its own. */
static enum weir_answer refusal_in(const struct weir_join *answer, const struct weir_job *job)
{
	if (answer->run == job->epoch)
		return WEIR_ANSWER_CIRCLE;
	return is_grant(answer) ? answer->upstream : answer->answer;
}

static int take_answer(const struct join_sender *porter, struct run *run, struct weir_join *answer,
		       const struct key *key)
{
	struct weir_uplink *uplink = &run->job.uplink;
	bool news;

	if (answer->answer == WEIR_ANSWER_CHALLENGE) {
		news = memcmp(uplink->cookie, answer->cookie, WEIR_COOKIE_LEN) != 0;
		memcpy(uplink->cookie, answer->cookie, WEIR_COOKIE_LEN);
		return news ? send_request(porter, run) : 0;
	}
	uplink->present = answer->present;
	uplink->joined = answer->joined;
	uplink->size = answer->size;
	uplink->refusal = refusal_in(answer, &run->job);
	run->job.run = MAX(run->job.epoch, answer->run);
	run->job.obstacle.host = answer->host;
	run->job.obstacle.silent_ms = answer->silent_ms;
	run->job.obstacle.rivals = answer->rivals;
	/* The parent says this only until its other members have left, so none here may miss it. */
	if (uplink->refusal == WEIR_ANSWER_CLASH)
		join_answer_send(porter, run, key, run->job.members);
	if (!is_grant(answer))
		return run_save_job(run);
	join_mask_tokens(answer, key);
	news = answer->roster != uplink->roster || answer->epoch != uplink->epoch;
	uplink->roster = answer->roster;
	uplink->token = answer->token;
	uplink->result_token = answer->result_token;
	uplink->epoch = answer->epoch;
	uplink->job = answer->job;
	uplink->seat = answer->seat;
	if (answer->answer == WEIR_ANSWER_RUNNING)
		return start(porter, run, answer, key);
	return news ? call_roll(porter, run, key) : run_save_job(run);
}

static int find_asker(const struct state *state, __u64 nonce)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (int i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (nonce && jobs[i].uplink.nonce == nonce &&
		    jobs[i].uplink.own_epoch == jobs[i].epoch)
			return i;
	return err ?: -ENOENT;
}

int uplink_hear(const struct join_sender *porter, struct weir_join *answer,
		const struct weir_path *path)
{
	int index = find_asker(porter->state, answer->nonce), err;
	struct run run;
	struct key key;

	/* A worker's host would say this by ICMP, but a box's port stays open. */
	if (index == -ENOENT && answer->answer == WEIR_ANSWER_PING) {
		answer->prefix.kind = WEIR_KIND_JOIN;
		join_sender_send(porter, answer, path);
	}
	if (index < 0)
		return index == -ENOENT ? 0 : index;
	err = run_load(&run, porter->state, index);
	err = err ?: map_get(porter->state->job_keys, index, key.digest);
	if (err || run.job.state != WEIR_JOB_JOINING || answer->answer == WEIR_ANSWER_PING ||
	    (answer->answer >= WEIR_ANSWER_ADMITTED && !join_is_signed(answer, &key)))
		return err;
	return take_answer(porter, &run, answer, &key);
}
