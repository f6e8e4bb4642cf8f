/* SPDX-License-Identifier: MIT */
/* A placement's trees as an indented list, which leaves out branches until it fits a page. */
#pragma once

#include "plan/allreduce/predict.h"

#define OUTLINE_LINES 48

struct outline_line {
	struct series_text name;
	char about[96];
	unsigned int depth;
	unsigned int above; /* its parent's line */
	bool last;	    /* of that parent's lines */
	bool box;
};

struct outline {
	struct outline_line lines[OUTLINE_LINES];
	unsigned int count;
};

int outline_draw(struct outline *outline, const struct cluster *cluster,
		 const struct placement *placement);
