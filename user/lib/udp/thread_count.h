/* SPDX-License-Identifier: MIT */
/* How many threads a rank asks for if it is not told: enough for its link, if it has the cores. */
#pragma once

#include <stdint.h>

struct machine {
	unsigned int own_cpus; /* that this thread may run on */
	unsigned int
		shared_cpus;	/* that the host's ranks have together, within any cgroup's quota */
	unsigned int ranks;	/* on this host, as the launcher says; 0: not known */
	unsigned int link_mbit; /* 0: not known */
};

/* The link is that of the connected socket's address. */
struct machine machine_describe(int socket);
/* The CPUs' worth of time that the tightest quota allows, of a cgroup or any above it. */
unsigned int machine_cpu_quota(const char *cgroups_file, const char *mount);

/* For a member that sends for so many of its host's ranks. */
unsigned int thread_count_for(const struct machine *machine, unsigned int sharing_ranks);
