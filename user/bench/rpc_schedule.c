// SPDX-License-Identifier: MIT
#include "bench/rpc_schedule.h"

#include <math.h>

#include "common/error.h"
#include "common/util.h"

#define FIRST_ROOM 4096

struct draft {
	const struct rpc_trial *trial;
	struct rpc_schedule *schedule;
	size_t room;
	unsigned short random[3];
};

static double exponential(struct draft *draft)
{
	return -log(1 - erand48(draft->random));
}

static unsigned int draw_type(struct draft *draft, const struct workload *workload)
{
	double left = erand48(draft->random);
	unsigned int type = 0;

	while (type + 1 < workload->count && left >= workload->types[type].share)
		left -= workload->types[type++].share;
	return type;
}

static uint32_t draw_service_ns(struct draft *draft, const struct workload_type *type)
{
	double factor = 1 - type->variation + type->variation * exponential(draft);

	return (uint32_t)fmin(type->mean_ns * factor, UINT32_MAX);
}

static int make_room(struct draft *draft)
{
	struct rpc_request *grown;

	if (draft->room == RPC_MAX_REQUESTS)
		return fail(EINVAL, "that is more than %d requests; lower the rate or the time",
			    RPC_MAX_REQUESTS);
	draft->room = MIN(2 * draft->room + FIRST_ROOM, RPC_MAX_REQUESTS);
	grown = reallocarray(draft->schedule->requests, draft->room, sizeof(*grown));
	if (!grown)
		return fail(ENOMEM, "no memory for %zu requests; lower the rate or the time",
			    draft->room);
	draft->schedule->requests = grown;
	return 0;
}

static int add_request(struct draft *draft, const struct workload *workload, uint64_t due_ns)
{
	int err = draft->schedule->count < draft->room ? 0 : make_room(draft);
	struct rpc_request request = { due_ns, .sent_ns = RPC_NEVER, .answered_ns = RPC_NEVER };

	if (err)
		return err;
	request.type = draw_type(draft, workload);
	request.service_ns = draw_service_ns(draft, &workload->types[request.type]);
	request.flow = (uint16_t)(erand48(draft->random) * draft->trial->flows);
	draft->schedule->requests[draft->schedule->count++] = request;
	return 0;
}

/* The rate within a burst, over the mean rate. */
static double peak_ratio(const struct rpc_bursts *bursts)
{
	if (!bursts->factor)
		return 1;
	return bursts->factor /
	       (1 + (bursts->factor - 1.0) * (double)bursts->length_ns / (double)bursts->period_ns);
}

/* Arrivals are drawn at the peak rate. Thinned out at random, they are still Poisson. */
static bool survives_thinning(struct draft *draft, uint64_t ns)
{
	const struct rpc_bursts *bursts = &draft->trial->bursts;

	return !bursts->factor || ns % bursts->period_ns < bursts->length_ns ||
	       erand48(draft->random) * bursts->factor < 1;
}

static int draw_span(struct draft *draft, const struct workload *workload, uint64_t from_ns,
		     uint64_t to_ns)
{
	const struct rpc_trial *trial = draft->trial;
	double rate = trial->rate * workload_mean_ns(trial->workload) / workload_mean_ns(workload);
	double gap_ns = NS_PER_S / (rate * peak_ratio(&trial->bursts));
	double due_ns = (double)from_ns + gap_ns * exponential(draft);
	int err = 0;

	while (!err && due_ns < (double)to_ns) {
		if (survives_thinning(draft, (uint64_t)due_ns))
			err = add_request(draft, workload, (uint64_t)due_ns);
		due_ns += gap_ns * exponential(draft);
	}
	return err;
}

int rpc_schedule_draw(struct rpc_schedule *schedule, const struct rpc_trial *trial)
{
	struct draft draft = { trial, schedule, 0, { 1, trial->seed, trial->seed >> 16 } };
	uint64_t shift_ns = rpc_shift_ns(trial);
	int err;

	*schedule = (struct rpc_schedule){ 0 };
	err = draw_span(&draft, trial->workload, 0, shift_ns);
	err = err   ?:
		      draw_span(&draft, trial->shifted ?: trial->workload, shift_ns,
				rpc_end_ns(trial));
	if (!err && rpc_schedule_find(schedule, trial->warmup_ns) == schedule->count)
		return fail(EINVAL, "no request is due in that time; raise the rate or the time");
	return err;
}

size_t rpc_schedule_find(const struct rpc_schedule *schedule, uint64_t ns)
{
	size_t low = 0, high = schedule->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (schedule->requests[middle].due_ns < ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
