/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* For 'weir trace': the request that this CPU has just handled, and why it got its queue. */
#pragma once

#include "net/tracer.h"
#include "service/requests.h"
#include "service/services.h"

static __always_inline void describe_queue(struct weir_traced_queue *traced, __u32 index)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	if (!queue)
		return;
	traced->peer = queue->path.peer;
	traced->kind = queue->kind;
	traced->cpu = queue->cpu;
}

/* Describes the request in the scratch area, as far as the program got with it. */
__global int explain_request(struct weir_draft *draft)
{
	const struct weir_service *service = draft ? lookup(&weir_services, draft->service) : NULL;
	const struct weir_plan *plan = service ? plan_of(service, draft->service) : NULL;
	const struct weir_errand *scratch = draft ? lookup(&weir_errands, draft->errand) : NULL;
	struct weir_traced_request *traced;
	__u64 wide;

	if (!plan || !scratch)
		return 0;
	traced = &draft->event.request;
	describe_queue(&traced->queue, scratch->queue);
	if (!scratch->request.client.local.port)
		return 0;
	traced->protocol = service->protocol;
	traced->client = scratch->request.client.peer;
	traced->id = scratch->request.client_id;
	traced->latency_ns = weir_excess(scratch->now, scratch->request.sent_ns);
	traced->type = scratch->request.type;
	traced->type_length = service->type_at.length;
	copy_name(traced->group, plan->groups[weir_group_of(plan, traced->type)].name,
		  WEIR_GROUP_NAME_LEN);
	wide = (__u64)traced->type - WEIR_FIRST_WIDE_TYPE;
	barrier_var(wide);
	if (wide < WEIR_MAX_WIDE_TYPES)
		traced->wide_type = plan->wide_types[wide];
	return 0;
}

/* Where the queue is in the plan's order. */
__global int place_of(const struct weir_plan *plan, __u32 queue)
{
	__u32 place = 0;

	while (plan && place < WEIR_MAX_QUEUES && plan->order[place] != queue)
		place++;
	return (int)place;
}

/* Works out from the queue's place which of weir_pick_least_work()'s searches found it. */
static __always_inline enum weir_choice reason_for_auto(const struct weir_plan *plan, __u32 type,
							__u32 queue, bool idle)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, type)];
	__u32 offset = place_of(plan, queue) - group->first;

	if (offset < group->count)
		return idle ? WEIR_CHOICE_IDLE : WEIR_CHOICE_LEAST_WORK;
	return idle && offset < group->count + group->spare ? WEIR_CHOICE_BORROWED :
							      WEIR_CHOICE_REFUGE;
}

static __always_inline enum weir_choice reason_for_policy(enum weir_policy policy, bool detour)
{
	if (detour)
		return WEIR_CHOICE_DETOUR;
	if (policy == WEIR_POLICY_HASH)
		return WEIR_CHOICE_HASH;
	return policy == WEIR_POLICY_PALLAS ? WEIR_CHOICE_TURN : WEIR_CHOICE_SHORTER;
}

/* Needs explain_request() first. */
__global int explain_choice(struct weir_draft *draft, bool cloned)
{
	const struct weir_service *service = draft ? lookup(&weir_services, draft->service) : NULL;
	const struct weir_plan *plan = service ? plan_of(service, draft->service) : NULL;
	const struct weir_errand *scratch = draft ? lookup(&weir_errands, draft->errand) : NULL;
	const struct weir_outlook *outlook;
	struct weir_traced_request *traced;
	bool idle;
	__u32 queue;

	if (!plan || !scratch)
		return 0;
	traced = &draft->event.request;
	queue = scratch->queue;
	idle = scratch->request.alone;
	/* The scratch area now holds the clone, which is made only if the original has to wait. */
	if (scratch->request.copy == WEIR_COPY_CLONE) {
		if (cloned)
			describe_queue(&traced->clone, queue);
		queue = scratch->request.original_queue;
		idle = false;
		describe_queue(&traced->queue, queue);
	}
	outlook = outlook_of(queue);
	if (!outlook)
		return 0;
	traced->outstanding = outlook->outstanding;
	if (!scratch->request.sent_ns)
		traced->choice = WEIR_CHOICE_SAME_REQUEST;
	else if (scratch->port != ANY_PORT)
		traced->choice = WEIR_CHOICE_IN_ORDER;
	else if (service->policy != WEIR_POLICY_AUTO)
		traced->choice = reason_for_policy(service->policy, draft->detour);
	else if (weir_is_silent(outlook, scratch->now, plan->round_trip_ns))
		traced->choice = WEIR_CHOICE_SILENT;
	else
		traced->choice = reason_for_auto(plan, traced->type, queue, idle);
	return 0;
}
