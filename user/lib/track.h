/* SPDX-License-Identifier: MIT */
/* A data slot's way through a call: the rounds of one unit, then of the unit a window further on.
 */
#ifndef WEIR_LIB_TRACK_H
#define WEIR_LIB_TRACK_H

#include "lib/task.h"
#include "lib/window.h"

/* What the round in flight carries. */
enum stage {
	STAGE_PLAIN,
	STAGE_SCALES,  /* of a first block chunk that the opening had no room for */
	STAGE_CLASSES, /* which of a block chunk's values are NaN or infinite */
	STAGE_BLOCKS,  /* values, and the scales of the track's next unit */
	STAGE_EXPONENTS,
	STAGE_ELEMENTS,
};

struct track {
	struct window *window;
	const struct codec *codec;
	unsigned int slot;

	struct task *task; /* NULL while it is idle */
	uint64_t passed;   /* the number of the last task that it has started or skipped */
	size_t unit;
	size_t done; /* of the unit's values */
	enum stage stage;
	struct weir_scales scales;
	__u8 *notes; /* a payload's room, for classes or exponents */
};

/* scales is NULL unless the opening gave them. */
void track_start(struct track *track, struct task *task, size_t unit,
		 const struct weir_scales *scales);
/* Takes its round's result and sends the next round, or else becomes idle. */
void track_advance(struct track *track, const struct weir_hdr *result);

#endif
