/* SPDX-License-Identifier: MIT */
/* A data slot's way through a call: the rounds of a unit, then of the one a window further on. */
#pragma once

#include "lib/base/transport.h"
#include "lib/codec/sparse.h"
#include "lib/engine/task.h"

/* What the round in flight carries. */
enum stage {
	STAGE_MAP, /* of a sparse call's span */
	STAGE_PLAIN,
	STAGE_SCALES,  /* of a block chunk that no earlier round had them for */
	STAGE_CLASSES, /* which of a block chunk's values are NaN or infinite */
	STAGE_BLOCKS,  /* values, and the scales of the track's next load */
	STAGE_EXPONENTS,
	STAGE_ELEMENTS,
};

/* What goes through the stages together: a unit, or a batch of a sparse unit's blocks. */
struct load {
	struct chunk chunk; /* in a sparse call, with no buffers. Its count is 0 if there is none */
	struct batch batch;
};

struct slot_cursor {
	struct rounds *rounds;
	const struct codec *codec;
	unsigned int slot;

	struct task *task; /* NULL while it is idle */
	uint64_t passed;   /* the number of the last task that it has started or skipped */
	size_t unit;
	struct load load, next;
	size_t done; /* of the load's values */
	enum stage stage;
	struct weir_scales scales;
	__u8 *notes; /* a payload's room, for classes or exponents */
	struct span span;
};

/* scales is NULL unless the opening gave them. */
void slot_cursor_start(struct slot_cursor *track, struct task *task, size_t unit,
		       const struct weir_scales *scales);
/* Takes its round's result and sends the next round, or else becomes idle. */
void slot_cursor_advance(struct slot_cursor *track, const struct result *result);
