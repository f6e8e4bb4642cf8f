// SPDX-License-Identifier: MIT
/* Draws the requests of an RPC benchmark: Poisson arrivals, each with a type, a time and a flow. */
#include <math.h>

#include "bench/rpc.h"
#include "common/error.h"
#include "common/util.h"

#define FIRST_ROOM 4096

struct drawing {
	const struct rpc_trial *trial;
	struct rpc_schedule *schedule;
	size_t room;
	unsigned short random[3];
};

static double exponential(struct drawing *drawing)
{
	return -log(1 - erand48(drawing->random));
}

static unsigned int draw_type(struct drawing *drawing, const struct workload *workload)
{
	double left = erand48(drawing->random);
	unsigned int type = 0;

	while (type + 1 < workload->count && left >= workload->types[type].share)
		left -= workload->types[type++].share;
	return type;
}

static uint32_t draw_service_ns(struct drawing *drawing, const struct workload_type *type)
{
	double factor = 1 - type->variation + type->variation * exponential(drawing);

	return (uint32_t)fmin(type->mean_ns * factor, UINT32_MAX);
}

static int make_room(struct drawing *drawing)
{
	struct rpc_request *grown;

	if (drawing->room == RPC_MAX_REQUESTS)
		return fail(EINVAL, "that is more than %d requests; lower the rate or the time",
			    RPC_MAX_REQUESTS);
	drawing->room = MIN(2 * drawing->room + FIRST_ROOM, RPC_MAX_REQUESTS);
	grown = reallocarray(drawing->schedule->requests, drawing->room, sizeof(*grown));
	if (!grown)
		return fail(ENOMEM, "no memory for %zu requests; lower the rate or the time",
			    drawing->room);
	drawing->schedule->requests = grown;
	return 0;
}

static int add_request(struct drawing *drawing, const struct workload *workload, uint64_t due_ns)
{
	int err = drawing->schedule->count < drawing->room ? 0 : make_room(drawing);
	struct rpc_request request = { due_ns, .sent_ns = RPC_NEVER, .answered_ns = RPC_NEVER };

	if (err)
		return err;
	request.type = draw_type(drawing, workload);
	request.service_ns = draw_service_ns(drawing, &workload->types[request.type]);
	request.flow = (uint16_t)(erand48(drawing->random) * drawing->trial->flows);
	drawing->schedule->requests[drawing->schedule->count++] = request;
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

/*
 * Arrivals are drawn at a burst's rate, and between bursts most are dropped at random. What is left
 * of a Poisson process is Poisson too.
 */
static bool survives_thinning(struct drawing *drawing, uint64_t ns)
{
	const struct rpc_bursts *bursts = &drawing->trial->bursts;

	return !bursts->factor || ns % bursts->period_ns < bursts->length_ns ||
	       erand48(drawing->random) * bursts->factor < 1;
}

static int draw_span(struct drawing *drawing, const struct workload *workload, uint64_t from_ns,
		     uint64_t to_ns)
{
	const struct rpc_trial *trial = drawing->trial;
	double rate = trial->rate * workload_mean_ns(trial->workload) / workload_mean_ns(workload);
	double gap_ns = NS_PER_S / (rate * peak_ratio(&trial->bursts));
	double due_ns = (double)from_ns + gap_ns * exponential(drawing);
	int err = 0;

	while (!err && due_ns < (double)to_ns) {
		if (survives_thinning(drawing, (uint64_t)due_ns))
			err = add_request(drawing, workload, (uint64_t)due_ns);
		due_ns += gap_ns * exponential(drawing);
	}
	return err;
}

int rpc_schedule_draw(struct rpc_schedule *schedule, const struct rpc_trial *trial)
{
	struct drawing drawing = { trial, schedule, 0, { 1, trial->seed, trial->seed >> 16 } };
	uint64_t shift_ns = rpc_shift_ns(trial);
	int err;

	*schedule = (struct rpc_schedule){ 0 };
	err = draw_span(&drawing, trial->workload, 0, shift_ns);
	err = err   ?:
		      draw_span(&drawing, trial->shifted ?: trial->workload, shift_ns,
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
