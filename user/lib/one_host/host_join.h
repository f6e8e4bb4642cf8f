/* SPDX-License-Identifier: MIT */
/*
 * How the ranks of a job on one host find each other. The first to come is their leader: it binds
 * their launch's socket name, makes the memory, and hands that to each rank that connects. They
 * take their places in it, and the leader starts the run once all are there. It then gives up the
 * name, and is a rank like any other. If it goes before that, the others begin again.
 */
#pragma once

#include "lib/base/options.h"
#include "lib/one_host/host_presence.h"

struct host_member {
	struct host_memory memory;
	struct host_presence presence;
};

/* member must be all zeros. Leave whether or not this succeeds. */
int host_join(struct host_member *member, const struct options *options);
void host_leave(struct host_member *member);
