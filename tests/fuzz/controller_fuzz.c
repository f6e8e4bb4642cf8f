// SPDX-License-Identifier: MIT
/*
 * The controller's admission, on real maps. Workers and a parent hold a key and follow the
 * protocol, but their messages are changed and signed again. A job with another key must never
 * change, nor any job for an inquiry or a message that is not signed, and no answer to those may be
 * larger than they are.
 */
#include "common/share.h"
#include "control/job/admit.h"
#include "control/job/jobs.h"
#include "control/job/leases.h"
#include "control/job/pool.h"
#include "control/job/tenants.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"
#include "fuzz/fuzz.h"
#include "support/snapshot.h"

#define WORKERS	    3
#define MOST_STEPS  24
#define MOST_JOBS   (MOST_STEPS + 8)
#define PARENT_HOST 100
#define LEASE_MS    1000
#define TERMS_AT    offsetof(struct weir_join, payload)
#define TERMS_BYTES (offsetof(struct weir_join, job) - TERMS_AT)
/* So that the other job's lease outlasts all the steps. */
#define PAUSE_NS (2 * NS_PER_S)
#define START_NS (1000 * NS_PER_S)

static const struct weir_job wanted_jobs[] = {
	{ .name = "plain" },
	{ .name = "quorum", .quorum = 1 },
	{ .name = "child", .parent.port = WEIR_PORT },
};

static const struct weir_tenant tenant = {
	.name = "t", .max_ranks = WORKERS, .lease_ms = LEASE_MS, .jobs = 2, .slots = JOB_USUAL_SLOTS
};

static const struct key key = { { 1 } };
static const struct box *box;
static struct snapshot other_job;
static struct cookies cookies;
static struct join_io io;
static struct weir_job jobs[WEIR_MAX_JOBS];
static uint64_t now = START_NS;

static struct weir_join requests[WORKERS], last_answer, last_to_parent;
static size_t bytes_sent;
static int route_failure;

MOCK(int, clock_gettime, clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC || !io.state)
		return __real_clock_gettime(clock, time);
	*time = to_timespec(now);
	return 0;
}

MOCK(int, route_resolve, const struct state *state, struct weir_path *path)
{
	if (route_failure)
		return route_failure;
	path->local.addr = box_path(addr_family(&path->peer.addr), 1, 0).local.addr;
	path->ifindex = BOX_IFINDEX;
	return 0;
}

/* These three only save time: jobs take the lowest index, and devmaps are slow to come and go. */
MOCK(int, map_get_range, int map, __u32 first, __u32 count, void *values)
{
	if (!box || map != box->state.jobs)
		return __real_map_get_range(map, first, count, values);
	memset(values, 0, count * sizeof(struct weir_job));
	return __real_map_get_range(map, first, MIN(count, MOST_JOBS), values);
}

MOCK(int, inner_remove, const struct state *state, int outer, __u32 index)
{
	return 0;
}

MOCK(int, inner_put_devmap, const struct state *state, int outer, __u32 index,
     enum bpf_map_type type, const char *name, __u32 size)
{
	scoped_fd old = inner_open(state, outer, index);

	return old >= 0 ? 0 : __real_inner_put_devmap(state, outer, index, type, name, size);
}

/* The workers learn from their answers what a real one would. */
static void take_answer(void *context, const void *bytes, size_t length,
			const struct weir_path *path)
{
	const struct weir_join *message = bytes;

	bytes_sent += length;
	if (length != sizeof(*message))
		return;
	*(message->prefix.kind == WEIR_KIND_JOIN ? &last_to_parent : &last_answer) = *message;
	if (message->nonce >= WORKERS)
		return;
	if (message->answer == WEIR_ANSWER_CHALLENGE)
		memcpy(requests[message->nonce].cookie, message->cookie, WEIR_COOKIE_LEN);
	if (message->answer == WEIR_ANSWER_ADMITTED)
		requests[message->nonce].roster = message->roster;
}

static void set_up(void)
{
	void *state;

	require(!box_setup(&state));
	box = state;
	io = (struct join_io){
		.state = &box->state, .cookies = &cookies, .port = WEIR_PORT, .send = take_answer
	};
	snapshot_start(&other_job, box, "other");
	for (size_t i = 0; i < ARRAY_SIZE(wanted_jobs); i++) {
		struct weir_job job = wanted_jobs[i];

		job.max_ranks = 2 * WEIR_MAX_RANKS;
		job.slots = JOB_USUAL_SLOTS;
		job.lease_ms = LEASE_MS;
		if (job.parent.port)
			job.parent = box_path(AF_INET, PARENT_HOST, 0).peer;
		require(job_add(&box->state, &job, &key) >= 0);
	}
	require(tenant_add(&box->state, &tenant, &key) >= 0);
}

static void deliver(const struct weir_join *message, size_t length, const struct weir_path *path)
{
	struct weir_join copy = *message;

	bytes_sent = 0;
	require(!admit_request(&io, &copy, length, path));
}

static void expire_all(void)
{
	static struct run run;

	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++) {
		if (jobs[i].state == WEIR_JOB_UNUSED || i == other_job.run.index)
			continue;
		require(!run_load(&run, &box->state, i) && !job_expire(&io, &run, now));
		leases_ping_silent(&io, &run, now);
	}
}

/* An inquiry, or a request without the key, must change nothing and get no larger answer. */
static void send_without_effect(struct input *input, const struct weir_join *request,
				const struct weir_path *path)
{
	static struct weir_job after[WEIR_MAX_JOBS];
	size_t length = sizeof(*request) - input_below(input, 2) * input_below(input, WEIR_LINE);

	expire_all();
	require(!jobs_read(&box->state, jobs));
	deliver(request, length, path);
	require(!jobs_read(&box->state, after));
	require(bytes_sent <= length && !memcmp((void *)jobs, (void *)after, sizeof(jobs)));
}

static void ask(struct input *input, unsigned int rank, bool signs)
{
	const struct weir_path path =
		box_path(input_below(input, 8) == 7 ? AF_INET6 : AF_INET, rank + 1, WEIR_PORT);
	struct weir_join request = requests[rank];

	request.serial = ++requests[rank].serial;
	if (input_below(input, 8) == 7)
		request.traits = WEIR_TRAIT_INQUIRY;
	if (input_below(input, 4) == 3)
		input_patch(input, &request, sizeof(request));
	join_sign(&request, signs ? &key : &(struct key){ { 2 } });
	if (signs && !(request.traits & WEIR_TRAIT_INQUIRY))
		deliver(&request, sizeof(request), &path);
	else if (request.prefix.kind == WEIR_KIND_JOIN && !request.answer)
		send_without_effect(input, &request, &path);
}

static void answer_as_parent(struct input *input)
{
	const struct weir_path path = box_path(AF_INET, PARENT_HOST, WEIR_PORT);
	struct weir_join answer = last_to_parent;

	answer.prefix.kind = WEIR_KIND_ANSWER;
	answer.answer = input_below(input, WEIR_ANSWER_RANK_GONE + 1) ?: WEIR_ANSWER_RUNNING;
	answer.epoch = answer.token = 1;
	if (input_below(input, 2))
		input_patch(input, (char *)&answer + TERMS_AT, TERMS_BYTES);
	else
		input_patch(input, &answer, sizeof(answer));
	join_sign(&answer, &key);
	deliver(&answer, sizeof(answer), &path);
}

static void bounce(struct input *input)
{
	struct weir_join ping = last_answer;

	input_patch(input, &ping, sizeof(ping));
	/* A nonce is all that a bounce has to prove, and the other job's are no secret. */
	if (ping.job != other_job.run.index)
		require(!leases_take_returned_ping(&io, &ping, sizeof(ping)));
}

static void take_step(struct input *input)
{
	uint64_t choice = input_below(input, 16);

	route_failure = choice == 9 ? -EAGAIN : 0;
	if (choice >= 14) {
		now += PAUSE_NS;
		expire_all();
	} else if (choice == 13) {
		bounce(input);
	} else if (choice >= 11) {
		answer_as_parent(input);
	} else {
		ask(input, input_below(input, WORKERS), choice != 10);
	}
}

static void check_jobs(void)
{
	bool held[WEIR_MAX_PAGES] = { false };

	require(!jobs_read(&box->state, jobs));
	for (const struct weir_job *job = jobs; job < jobs + WEIR_MAX_JOBS; job++) {
		for (__u32 i = 0; i < pool_pages_for(job->held_slots); i++) {
			require(i < WEIR_MAX_PAGES && !held[job->pages[i]]);
			held[job->pages[i]] = true;
		}
		if (job->state != WEIR_JOB_RUNNING)
			continue;
		require(!job_is_launch(job) && !job->obstacle.answer);
		require(job->members && job->burst && job->window &&
			job->held_slots >= JOB_MIN_SLOTS);
		require(pool_is_elastic(job) || job->window < job->held_slots);
		require(job->payload >= WEIR_MIN_PAYLOAD && job->payload <= WEIR_MAX_PAYLOAD &&
			job->payload % WEIR_PAYLOAD_STEP == 0);
	}
}

static void start_workers(struct input *input)
{
	static const char tenants_job[WEIR_NAME_LEN] = "t/job";
	uint64_t choice = input_below(input, ARRAY_SIZE(wanted_jobs) + 1);
	const char *name =
		choice < ARRAY_SIZE(wanted_jobs) ? wanted_jobs[choice].name : tenants_job;
	uint64_t subset = input_below(input, 3); /* none, a subset of ranks, or a further flow */
	__u8 threads = input_below(input, 2) ? input_below(input, 256) : 0;
	uint64_t unique = input_below(input, 2) ? 0 : WEIR_LAUNCH_UNIQUE;
	unsigned int size = 1 + input_below(input, WORKERS);

	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		requests[rank] = (struct weir_join){
			.prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_JOIN },
			.nonce = rank,
			.launch = input_below(input, 2) | unique,
			.subset = subset,
			.traits = subset == 2 ? WEIR_TRAIT_FLOW : 0,
			.threads = threads,
			.rank = rank % size,
			.size = size,
			.payload = WEIR_MAX_PAYLOAD,
			.window = TEST_JOB_WINDOW,
			.burst = TEST_JOB_WINDOW,
			.share = share_of(rank % size),
			.revision = 1,
			.stripes = 1,
		};
		memcpy(requests[rank].job_name, name, WEIR_NAME_LEN);
	}
	last_answer = last_to_parent = requests[0];
}

void fuzz(struct input *input)
{
	if (!box)
		set_up();
	now = START_NS;
	memset(&cookies, 0, sizeof(cookies));
	start_workers(input);
	for (int i = 0; i < MOST_STEPS && input->length; i++) {
		take_step(input);
		check_jobs();
	}
	require(snapshot_holds(&other_job));

	/* Once they have been silent for longer than any suspension, nothing may be left of them.
	 */
	now += 30 * 24 * 3600 * NS_PER_S;
	expire_all();
	require(!tenants_expire_jobs(&box->state, now + PAUSE_NS));
	check_jobs();
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++)
		require(i == other_job.run.index || !(jobs[i].held_slots || jobs[i].subset ||
						      jobs[i].tenant || jobs[i].uplink.nonce));
}
