// SPDX-License-Identifier: MIT
#include "control/job/uplink.h"

#include "common/handshake.h"
#include "common/packet.h"
#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/listeners.h"
#include "control/datapath/route.h"
#include "control/job/leases.h"
#include "control/state/map.h"
#include "control/sys/iface.h"

int uplink_forget(struct run *run)
{
	__u32 epoch = run->job.uplink.epoch;

	run->job.uplink = (struct weir_uplink){ 0 };
	return epoch ? map_unset(run->state->uplinks, epoch) : 0;
}

static void signal_parent(const struct join_io *io, const struct weir_uplink *uplink,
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
	io->send(io->context, &hdr, sizeof(hdr), &uplink->path);
}

int uplink_leave(const struct join_io *io, struct run *run)
{
	if (run->job.uplink.token && run->job.uplink.lost.count)
		signal_parent(io, &run->job.uplink, WEIR_KIND_ABORT,
			      (struct weir_trouble){ WEIR_CAUSE_DEAD, run->job.uplink.lost.rank });
	if (run->job.uplink.token)
		signal_parent(io, &run->job.uplink, WEIR_KIND_LEAVE, (struct weir_trouble){ 0 });
	return uplink_forget(run) ?: run_save_job(run);
}

/* The XDP program passes on what members report, but not that one has gone silent or left. */
static void report_running(const struct join_io *io, const struct run *run)
{
	uint64_t gone = run->job.members & ~run_live_seats(run);
	const struct weir_uplink *uplink = &run->job.uplink;
	struct weir_culprit silent = run_lost_rank(run);
	enum weir_cause cause = run_has_lost_box(run) ? WEIR_CAUSE_LOST_BOX : WEIR_CAUSE_SILENT;

	/* If all its members are silent the box is too, so that the root can see that. */
	if (!gone &&
	    run_pause_ns(run, now_ns()) > run_quiet_ns(run) + WEIR_HEARTBEAT_MS * NS_PER_MS)
		return;
	signal_parent(io, uplink, WEIR_KIND_ABORT,
		      (struct weir_trouble){ silent.count ? cause : WEIR_CAUSE_WELL, silent.rank });
	if (gone && !silent.count)
		signal_parent(io, uplink, WEIR_KIND_ABORT,
			      (struct weir_trouble){ WEIR_CAUSE_LEFT,
						     run->members[__builtin_ctzll(gone)].rank });
}

/*
 * A box cannot probe the path to its parent, since its own XDP program would take the echoes. It
 * goes by the interface's MTU instead.
 */
static int add_terms(struct run *run, struct weir_join *request)
{
	const struct weir_path *path = &run->job.uplink.path;
	struct iface iface;
	int err = run_agree(run) ?: iface_by_index(path->ifindex, &iface);

	if (err)
		return err;
	request->payload =
		MIN(run->job.payload, packet_payload_for(addr_family(&path->peer.addr), iface.mtu));
	request->window = run->job.window;
	request->threads = run->job.threads;
	request->burst = packet_burst_for(request->payload, run->job.payload, run->job.burst);
	return 0;
}

int uplink_send_request(const struct join_io *io, struct run *run)
{
	const struct weir_job *job = &run->job;
	struct weir_join request = {

		.launch = job->launch,
		.subset = job_is_subset(job) ? job->subset : 0,
		.rank = run->members[__builtin_ctzll(job->members)].rank,
		.size = job->size,
		.roster = run_has_echoed(run, job->members) ? job->uplink.roster : 0,
		.present = job->obstacle.ranks,
		.upstream = job->obstacle.answer,
		.traits = WEIR_TRAIT_BOX | (job->is_flow ? WEIR_TRAIT_FLOW : 0),
		.share = run_share(run, job->members),
		.revision = job->revision,
		.stripe = job->stripe,
		.stripes = job->stripes,
		.serial = run->job.uplink.serial++, /* signing raises the request's to match */
	};
	struct key key;
	int err = map_get(run->state->job_keys, run->index, key.digest);

	handshake_begin(&request, job->uplink.nonce, job->name);
	memcpy(request.cookie, job->uplink.cookie, WEIR_COOKIE_LEN);
	err = err ?: run_is_probed(run) ? add_terms(run, &request) : 0;
	err = err ?: run_save_job(run);
	if (err)
		return err;
	handshake_sign_next(&request, &key);
	join_io_send(io, &request, &job->uplink.path);
	return 0;
}

static int report_joining(const struct join_io *io, struct run *run)
{
	struct weir_uplink *uplink = &run->job.uplink;

	if (!uplink->nonce) {
		*uplink = (struct weir_uplink){ .path = { .local.port = io->port,
							  .peer = run->job.parent },
						.own_epoch = run->job.epoch,
						.nonce = run_random_token(),
						.refusal = WEIR_ANSWER_NO_PARENT };
	}
	if (!uplink->path.ifindex && route_resolve(run->state, &uplink->path))
		return run_save_job(run);
	return listeners_add_aggregation(run->state, &uplink->path.local) ?:
		       uplink_send_request(io, run);
}

int uplink_report(const struct join_io *io, struct run *run)
{
	const struct weir_job *job = &run->job;
	int err = job->uplink.nonce && job->uplink.own_epoch != job->epoch ? uplink_leave(io, run) :
									     0;

	if (err || !job->parent.port || !job->members)
		return err;
	if (job->state == WEIR_JOB_JOINING)
		return report_joining(io, run);
	report_running(io, run);
	return 0;
}
