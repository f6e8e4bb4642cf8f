// SPDX-License-Identifier: MIT
#include "control/daemon/controller.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "common/ranks.h"
#include "control/daemon/path_watch.h"
#include "control/daemon/prober.h"
#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/listeners.h"
#include "control/datapath/locals.h"
#include "control/datapath/route.h"
#include "control/job/admit.h"
#include "control/job/balance.h"
#include "control/job/jobs.h"
#include "control/job/leases.h"
#include "control/job/tenants.h"
#include "control/open.h"
#include "control/service/refresh.h"
#include "control/service/replan.h"
#include "control/slow_path/slow_path.h"
#include "control/sys/control_socket.h"
#include "control/sys/privileges.h"

#define LEASE_CHECK_NS (250 * NS_PER_MS)
#define PATH_CHECK_NS  NS_PER_S
/* How long lo keeps its filter after a local rank's last join, if that rank is in no run. */
#define LOOPBACK_LINGER_NS (10 * NS_PER_S)
/* Commands wait for the lock, so a flood of joins must not hold it for long. */
#define REQUESTS_PER_TURN 64
/* A join may be charged a page. The default buffer then holds less than one host's allowed burst.
 */
#define JOIN_BUFFER_BYTES (1 << 20)

enum {
	SOCKET_IPV4,
	SOCKET_IPV6,
	STOP, /* signals, or the owner's events */
	WATCHED
};

/* What was last logged about a job. */
struct logged_job {
	enum weir_job_state state;
	__u32 epoch;
	uint64_t dead;
	bool suspended;
	char name[WEIR_NAME_LEN]; /* a tenant's next job may have taken its entry since */
};

struct controller {
	struct state *state;
	unsigned int merge_port; /* 0: results are not to be merged */
	bool has_jobs;
	struct pollfd watched[WATCHED];
	struct join_io io;
	struct cookies cookies;
	uint64_t check_leases_at, check_paths_at;
	uint64_t loopback_until;
	__u64 copies_due;
	struct path_watch paths;
	struct queue_watch queues;
	struct replan replan;
	uint64_t replan_at;
	struct slow_path *slow_path;
	struct prober *prober;

	const struct controller_owner *owner;
	struct logged_job logged[WEIR_MAX_JOBS];
	char last_failure[ERROR_LEN];
};

/* A failed step must not stop the other work. It is logged, unless it repeats the last failure. */
static void log_failure(struct controller *controller, int err)
{
	if (!err || !strcmp(controller->last_failure, last_error()))
		return;
	memcpy(controller->last_failure, last_error(), ERROR_LEN);
	logger_say(controller->io.logger, "%s", controller->last_failure);
}

static void send_datagram(void *context, const void *bytes, size_t length,
			  const struct weir_path *path)
{
	const struct controller *controller = context;
	bool ipv4 = addr_family(&path->peer.addr) == AF_INET;

	control_socket_send(controller->watched[ipv4 ? SOCKET_IPV4 : SOCKET_IPV6].fd, bytes, length,
			    path);
}

/* Asks GRO for batches only if some interface has weir_batch to take them. */
static void sync_batching(struct controller *controller)
{
	struct weir_port record;
	bool wanted = false;

	for_each_attached(ifindex, controller->state)
		wanted |= !map_get(controller->state->ports, ifindex, &record) &&
			  (record.at_tc || record.passes);
	for (int i = SOCKET_IPV4; i <= SOCKET_IPV6; i++)
		if (controller->watched[i].fd >= 0)
			log_failure(controller,
				    control_socket_take_batches(controller->watched[i].fd, wanted));
}

/* Merging needs a TC filter, which slows other traffic a little. So it is on only for jobs. */
static void sync_merging(struct controller *controller)
{
	int err;

	sync_batching(controller);
	controller->has_jobs = jobs_exist(controller->state);
	err = filters_set_merge_port(controller->state,
				     controller->has_jobs ? controller->merge_port : 0);
	log_failure(controller, err);
	if (err)
		controller->merge_port = 0;
}

/*
 * Returns whether the path leads over lo to a filter of ours. That is put there only now, so that a
 * box without ranks of its own adds nothing to its host's loopback traffic.
 */
static bool open_loopback(struct controller *controller, const struct weir_path *path)
{
	struct state *state = controller->state;

	if (!controller->has_jobs || !route_is_local(&path->peer.addr))
		return false;
	if (!state->settings.loopback_filter)
		log_failure(controller, filters_set_loopback(state, controller->io.port));
	controller->loopback_until = now_ns() + LOOPBACK_LINGER_NS;
	return state->settings.loopback_filter;
}

static int sync_loopback(struct controller *controller, const struct weir_job *jobs, uint64_t now)
{
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++)
		if (jobs[i].local_seats)
			controller->loopback_until = now + LOOPBACK_LINGER_NS;
	return filters_set_loopback(controller->state,
				    now < controller->loopback_until ? controller->io.port : 0);
}

/* Takes one datagram, or several that came as a batch. Returns how many. */
static int take_requests(struct controller *controller, int fd)
{
	char batch[UINT16_MAX];
	struct weir_join message;
	struct weir_path path;
	size_t step, at = 0;
	ssize_t length = control_socket_receive_batch(fd, batch, sizeof(batch), &path, &step);
	int count = 0;

	if (length < 0)
		return 0;
	path.local.port = controller->io.port;
	path.is_local = open_loopback(controller, &path);
	path.ifindex = path.is_local ? WEIR_LOOPBACK : 0;
	do {
		size_t size = MIN(MIN(step, length - at), sizeof(message));

		memcpy(&message, batch + at, size);
		log_failure(controller, admit_request(&controller->io, &message, size, &path));
		at += step;
	} while (++count < REQUESTS_PER_TURN && at < (size_t)length);
	return count;
}

static void serve_socket(struct controller *controller, int fd)
{
	const struct join_io *io = &controller->io;
	struct weir_join message;

	/* The first job's workers may come before the next round of checks. */
	if (!controller->has_jobs && jobs_exist(controller->state))
		sync_merging(controller);
	for (int i = 0; i < REQUESTS_PER_TURN; i++) {
		ssize_t length = control_socket_receive_refused(fd, &message, sizeof(message));

		if (length < 0)
			break;
		log_failure(controller, leases_take_returned_ping(io, &message, length));
	}
	for (int taken = 0, more = 1; more && taken < REQUESTS_PER_TURN; taken += more)
		more = take_requests(controller, fd);
}

static void log_job(struct controller *controller, const struct run *run)
{
	struct logged_job now = { .state = run->job.state,
				  .epoch = run->job.epoch,
				  .suspended = run->job.suspended };
	struct logged_job *before = &controller->logged[run->index];
	const struct weir_job *job = &run->job;

	memcpy(now.name, job->name, sizeof(now.name));
	if (before->epoch != now.epoch) {
		if (before->state == WEIR_JOB_RUNNING)
			logger_say(controller->io.logger, "job %s: ended", before->name);
		*before = (struct logged_job){ 0 };
	}
	if (now.state == WEIR_JOB_RUNNING && before->state != WEIR_JOB_RUNNING)
		logger_say(controller->io.logger,
			   "job %s: running with %u ranks, %u bytes a packet, a window of %u",
			   job->name, job->size, job->payload, job->window);
	if (now.suspended != before->suspended)
		logger_say(controller->io.logger, "job %s: %s", job->name,
			   now.suspended ? "suspended: all its ranks are stopped or cut off" :
					   "resumed");
	for_each_rank(seat, job->members) {
		const struct weir_member *member = &run->members[seat];

		now.dead |= member->dead ? RANK_BIT(seat) : 0;
		if (now.dead & ~before->dead & RANK_BIT(seat))
			logger_say(controller->io.logger, "job %s: %s died or lost its connection",
				   job->name,
				   culprit_text((struct weir_culprit){ member->rank,
								       member->share.count })
					   .text);
	}
	*before = now;
}

/* A path that cannot be resolved just now is kept: the old one may well still work. */
static bool path_changes(const struct run *run, struct weir_path *path)
{
	const struct weir_path before = *path;

	return !path->is_local && !route_resolve(run->state, path) &&
	       memcmp(path, &before, sizeof(before)) != 0;
}

static int refresh_paths(struct run *run)
{
	int err = run->job.uplink.nonce && path_changes(run, &run->job.uplink.path) ?
			  run_save_job(run) :
			  0;

	for_each_rank(seat, run->job.members) {
		struct weir_path path = run->members[seat].path;

		if (!err && path_changes(run, &path))
			err = run_set_path(run, seat, &path);
	}
	return err;
}

static int check_job(struct controller *controller, __u32 index, bool paths_too)
{
	struct run run;
	int err = run_load(&run, controller->state, index);

	if (err)
		return err;
	if (!run.job.subset)
		log_job(controller, &run);
	err = job_expire(&controller->io, &run, now_ns());
	if (err)
		return err;
	leases_ping_silent(&controller->io, &run, now_ns());
	return paths_too ? refresh_paths(&run) : 0;
}

static void watch_paths(struct controller *controller, bool asks_drivers)
{
	const struct controller_owner *owner = controller->owner;
	const struct logger logger = { owner->tell_fault ?: owner->logger.write,
				       owner->logger.context };

	log_failure(controller,
		    path_watch_check(&controller->paths, controller->state, asks_drivers, &logger));
	if (controller->paths.mode_is_due && owner->change_modes)
		log_failure(controller, owner->change_modes());
	controller->paths.mode_is_due = false;
}

static void run_checks(struct controller *controller, uint64_t now)
{
	bool paths_too = now >= controller->check_paths_at;
	struct state *state = controller->state;
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	log_failure(controller, err);
	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		if (jobs[i].state == WEIR_JOB_UNUSED)
			controller->logged[i] = (struct logged_job){ 0 };
		else if (jobs[i].members || jobs[i].subset || jobs[i].uplink.nonce ||
			 controller->logged[i].state == WEIR_JOB_RUNNING)
			log_failure(controller, check_job(controller, i, paths_too));
	}
	if (controller->slow_path)
		log_failure(controller, slow_path_renew(controller->slow_path, state));
	log_failure(controller, balance_pool(state, now));
	log_failure(controller, tenants_expire_jobs(state, now));
	log_failure(controller, egress_count_skipped(state, &controller->copies_due));
	watch_paths(controller, paths_too);
	controller->check_leases_at = now + LEASE_CHECK_NS;
	if (!paths_too)
		return;
	controller->check_paths_at = now + PATH_CHECK_NS;
	sync_merging(controller);
	log_failure(controller, listeners_sync_aggregation(state, controller->io.port));
	log_failure(controller, filters_keep_first(state, controller->io.logger));
	if (state->settings.temporary)
		return;
	log_failure(controller, egress_sync(state));
	log_failure(controller, filters_repair(state));
	log_failure(controller, err ?: sync_loopback(controller, jobs, now));
	log_failure(controller, locals_sync(state));
	log_failure(controller, queues_refresh(state, &controller->queues));
}

static void replan_services(struct controller *controller)
{
	log_failure(controller, replan_run(&controller->replan, controller->state, now_ns()));
	controller->replan_at =
		now_ns() + (controller->replan.any ? ADAPT_INTERVAL_NS : LEASE_CHECK_NS);
}

static int serve(struct controller *controller)
{
	const struct controller_owner *owner = controller->owner;
	int err;

	run_checks(controller, now_ns());
	err = owner->started(owner->logger.context);
	if (err)
		return err;
	logger_say(controller->io.logger, "ready: admitting workers on UDP port %u",
		   controller->io.port);
	for (;;) {
		uint64_t now = now_ns();
		struct timespec wait = to_timespec(
			MAX(MIN(controller->check_leases_at, controller->replan_at), now) - now);

		state_unlock(controller->state);
		if (ppoll(controller->watched, WATCHED, &wait, NULL) < 0 && errno != EINTR)
			return fail_errno("cannot wait for workers");
		err = state_lock(controller->state);
		if (err == -ENOENT) {
			logger_say(controller->io.logger, "stopping: Weir was detached");
			return 0;
		}
		if (err == -EBUSY && !controller->watched[STOP].revents) {
			log_failure(controller, err);
			continue;
		}
		if (err)
			return err;
		if (controller->watched[STOP].revents &&
		    (!owner->is_done || owner->is_done(owner->logger.context)))
			return filters_set_merge_port(controller->state, 0);
		for (int i = SOCKET_IPV4; i <= SOCKET_IPV6; i++)
			if (controller->watched[i].revents)
				serve_socket(controller, controller->watched[i].fd);
		if (now_ns() >= controller->replan_at)
			replan_services(controller);
		if (now_ns() >= controller->check_leases_at)
			run_checks(controller, now_ns());
	}
}

static int open_stop(const struct controller_owner *owner)
{
	sigset_t signals;
	int fd;

	if (owner->is_done) {
		fd = fcntl(owner->events, F_DUPFD_CLOEXEC, 0);
		return fd >= 0 ? fd : fail_errno("cannot wait for events");
	}
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd >= 0 ? fd : fail_errno("cannot catch signals");
}

static int open_descriptors(struct controller *controller)
{
	for (int i = 0; i < WATCHED; i++) {
		int fd = i == STOP ? open_stop(controller->owner) :
				     control_socket_open(i == SOCKET_IPV4 ? AF_INET : AF_INET6,
							 controller->io.port);

		if (fd < 0 && !(i == SOCKET_IPV6 && fd == -EAFNOSUPPORT))
			return fd;
		controller->watched[i].fd = fd;
		/* If this is not permitted, the default buffer does: what overflows it is counted.
		 */
		if (i != STOP)
			setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ JOIN_BUFFER_BYTES },
				   sizeof(int));
	}
	return 0;
}

int controller_run(struct state *state, unsigned int port, const struct controller_owner *owner)
{
	const bool serves = !state->settings.temporary;
	struct controller controller = {
		.state = state,
		.replan_at = serves ? 0 : UINT64_MAX,
		.watched = { { -1, POLLIN, 0 }, { -1, POLLIN, 0 }, { -1, POLLIN, 0 } },
		.io = { .state = state,
			.cookies = &controller.cookies,
			.port = port,
			.send = send_datagram,
			.logger = &owner->logger,
			.release = owner->release,
			.context = &controller },
		.owner = owner,
	};
	scoped_fd claim = state_claim_controller(state);
	scoped_fd merger = control_socket_open_merger(&controller.merge_port);
	int err = MIN(MIN(claim, 0), merger);

	err = err ?: state_check_namespace(state);
	err = err ?: listeners_check_port(state, port);
	err = err ?: auth_init();
	err = err ?: open_descriptors(&controller);
	err = err ?: privileges_drop(serves);
	if (serves) {
		err = err ?: slow_path_open(&controller.slow_path, state, &owner->logger);
		err = err ?: prober_start(&controller.prober, state, &owner->logger);
	}
	err = err ?: serve(&controller);
	/* The slow path's thread may be waiting for the lock. */
	state_unlock(state);
	prober_stop(controller.prober);
	slow_path_close(controller.slow_path);
	for (int i = 0; i < WATCHED; i++)
		close_fd(&controller.watched[i].fd);
	replan_free(&controller.replan);
	return err;
}
