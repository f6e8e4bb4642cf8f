/* SPDX-License-Identifier: MIT */
/* How a rank finds the leader of its host's group, or becomes that leader. */
#pragma once

#include "lib/rendezvous/host_group.h"

/*
 * Gives a group if this rank is to lead, perhaps alone. Otherwise it waits until its leader has
 * joined the job, sets *group to NULL, and fills in start.
 */
int find_leader(const struct options *options, memory_check *memory_fits, struct host_group **group,
		struct group_start *start);
