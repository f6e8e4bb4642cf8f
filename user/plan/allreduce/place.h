/* SPDX-License-Identifier: MIT */
/* Choosing an allreduce's boxes: one, a tree, stripes, or stripes of trees. */
#pragma once

#include "plan/allreduce/predict.h"

/* Free the placement whether or not this succeeds. Gives -ENOSPC if the boxes are too few. */
int place_allreduce(struct model *model, struct placement *placement);
void placement_free(struct placement *placement);
