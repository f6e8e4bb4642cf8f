/* SPDX-License-Identifier: MIT */
/* Choosing where a communicator's sums are made, from its options and what this host has. */
#pragma once

#include "common/util.h"
#include "lib/base/options.h"

/* How long a host with no box looks for the first box, whose host may have started later. */
#define FIRST_BOX_SEARCH_NS (2 * NS_PER_S)

/*
 * Sets the form of resolved options. For FORM_HOSTS it also sets the first box, and this host's,
 * whose port is 0 if there is none: the rank must then call form_excuse_host(). It may
 * ask a box whether it is there, but joins none. If it fails, the form is the one that would fit,
 * or FORM_BOXES if a variable that finds the hosts is wrong.
 */
int form_choose(struct options *options);
/* Always fails, since this host has no box. It tells the first box, so that no rank waits for it.
 */
int form_excuse_host(const struct options *options);
