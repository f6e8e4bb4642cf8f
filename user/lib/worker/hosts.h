/* SPDX-License-Identifier: MIT */
/*
 * Making stripes of the hosts' own boxes. Every rank knows only its own host's and the first box.
 * So the ranks first run at that one just long enough for an allgather of where they are. The boxes
 * of WEIR_ADDR become further stripes, and the hosts alone are then the standby.
 */
#pragma once

#include "lib/base/options.h"

struct rank_host {
	struct weir_endpoint box;
	uint64_t id; /* weir_host_id(): ranks that have one box may yet be unable to share memory */
};

/*
 * Takes options in FORM_HOSTS, and makes them ready to join. Gives an array with each rank's host,
 * which the caller must free whether or not this succeeds.
 */
int hosts_find(struct options *options, struct rank_host **rank_hosts);
/* Takes a parent's options, with the size of a subset. Puts that one's hosts in place of its own.
 */
int hosts_narrow(struct options *options, const struct rank_host *parents, const int *ranks,
		 struct rank_host **rank_hosts);
