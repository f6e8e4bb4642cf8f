/* SPDX-License-Identifier: MIT */
/*
 * The features that cannot be combined. The command line, the controller and the library all ask
 * features_ruled_out(), and 'weir job list' shows its answer. Whatever it does not name combines.
 */
#pragma once

#include "common/packet.h"

enum feature {
	FEATURE_SHARED_MEMORY = 1 << 0,
	FEATURE_TREES = 1 << 1,
	FEATURE_DIRECTIONS = 1 << 2,
	FEATURE_OMITTED_ZEROS = 1 << 3, /* a header in place of a payload of zeros */
	FEATURE_MOVABLE_SLOTS = 1 << 4,
	FEATURE_END = 1 << 5,
};

struct features_used {
	unsigned int quorum;
	enum weir_shape shape;
	unsigned int stripes;
};

/* A mask of enum feature. */
static inline unsigned int features_ruled_out(struct features_used used)
{
	unsigned int ruled_out = 0;

	/* The box must hear each rank arrive, and only one box can decide which were late. */
	if (used.quorum)
		ruled_out |= FEATURE_SHARED_MEMORY | FEATURE_TREES;
	/* A box cannot grow a packet, so it needs a full one to carry values up or down. */
	if (used.shape == WEIR_SHAPE_TREE)
		ruled_out |= FEATURE_DIRECTIONS | FEATURE_OMITTED_ZEROS;
	/* All of a run's boxes would have to change its window at the same call. */
	if (used.shape == WEIR_SHAPE_TREE || used.stripes > 1)
		ruled_out |= FEATURE_MOVABLE_SLOTS;
	return ruled_out;
}

/* For a member of a run. Stripes are left out, since only the controller acts on them. */
static inline bool session_allows(const struct session *session, enum feature feature)
{
	const struct features_used used = { .quorum = session->quorum, .shape = session->shape };

	return !(features_ruled_out(used) & feature);
}

static inline const char *feature_name(enum feature feature)
{
	static const char *const names[] = { "shared-memory", "trees", "directions",
					     "omitted-zeros", "movable-slots" };

	return names[__builtin_ctz(feature)];
}
