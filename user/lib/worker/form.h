/* SPDX-License-Identifier: MIT */
/* Choosing where a communicator's sums are made, from its options and what this host has. */
#pragma once

#include "lib/base/options.h"

/*
 * Sets the form of resolved options. For FORM_HOSTS it also sets the first box, and this host's,
 * whose port is 0 if there is none: the rank then joins only so that all ranks hear of that. It may
 * ask a box whether it is there, but joins none. If it fails, the form is the one that would fit,
 * or FORM_BOXES if a variable that finds the hosts is wrong.
 */
int form_choose(struct options *options);
/* Says that ranks are on several hosts, and this one has no box. */
int form_explain_no_box(const struct options *options);
