/* SPDX-License-Identifier: MIT */
/*
 * The features that cannot be combined. The controller asks features_ruled_out(), and 'weir job
 * list' shows its answer. Whatever it does not name combines.
 */
#pragma once

#include <stdbool.h>

#include "join.h"

enum feature {
	FEATURE_MOVABLE_SLOTS = 1 << 0,
	FEATURE_QUORUM = 1 << 1,
	FEATURE_THREADS = 1 << 2,
	FEATURE_END = 1 << 3,
};

struct features_used {
	unsigned int ranks;
	enum weir_shape shape;
	unsigned int stripes;
	unsigned int quorum;
	bool is_subset;
};

/* A mask of enum feature. */
static inline unsigned int features_ruled_out(struct features_used used)
{
	unsigned int ruled_out = 0;

	/* Each box shares out its own pool, and all of a run's would have to shrink at one call. */
	if (used.shape == WEIR_SHAPE_TREE || used.stripes > 1)
		ruled_out |= FEATURE_MOVABLE_SLOTS;
	/* The public struct weir_coverage says who contributed in a mask of 64 bits. */
	if (used.ranks > WEIR_MAX_RANKS)
		ruled_out |= FEATURE_QUORUM;
	/* A quorum is a number of the whole job's ranks, which says nothing of a part of them. */
	if (used.is_subset)
		ruled_out |= FEATURE_QUORUM;
	/* Each thread's flow would find other ranks late, for its part of one call. */
	if (used.quorum)
		ruled_out |= FEATURE_THREADS;
	return ruled_out;
}

static inline const char *feature_name(enum feature feature)
{
	static const char *const names[] = { "movable-slots", "quorum", "threads" };

	return names[__builtin_ctz(feature)];
}
