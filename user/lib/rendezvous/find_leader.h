/* SPDX-License-Identifier: MIT */
/* How a rank finds the party of its host, or that it is the first. */
#pragma once

#include "lib/rendezvous/host_group.h"

/* Gives a party that this rank leads, perhaps alone. Or else NULL, once another's has joined. */
int visit_find(const struct options *options, memory_check *memory_fits, struct host_group **party,
	       struct welcome *welcome);
