/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Choosing a request's queue from a plan: plain C, for the XDP program and for user space alike. */
#ifndef WEIR_PICK_H
#define WEIR_PICK_H

#include "layout.h"

#define WEIR_PICK_INLINE static inline __attribute__((always_inline))

/* The index of a raw type, given its value and its length in bytes. */
WEIR_PICK_INLINE __u32 weir_raw_type(const struct weir_plan *plan, __u64 value, __u32 length)
{
	if (length == 1 || value < WEIR_FIRST_WIDE_TYPE)
		return value;
	for (__u32 i = 0; i < WEIR_MAX_WIDE_TYPES; i++)
		if (plan->wide_types[i] == value)
			return WEIR_FIRST_WIDE_TYPE + i;
	return WEIR_OTHER_TYPE;
}

/* The plan must have a queue in use; every group then has one too. */
WEIR_PICK_INLINE __u32 weir_pick_queue(const struct weir_plan *plan, enum weir_policy policy,
				       struct weir_turns *turns, __u32 type, __u32 flow_hash)
{
	__u32 group = plan->type_group[type % WEIR_MAX_TYPES] % WEIR_MAX_GROUPS;
	__u32 place;

	if (policy == WEIR_POLICY_HASH)
		place = (__u64)flow_hash * plan->count >> 32;
	else
		place = plan->groups[group].first +
			turns->next[group]++ % plan->groups[group].count;
	return plan->order[place % WEIR_MAX_QUEUES];
}

#endif
