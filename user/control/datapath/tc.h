/* SPDX-License-Identifier: MIT */
/* BPF filters on an interface's clsact qdisc. This knows nothing of which ones Weir needs. */
#pragma once

#include <bpf/libbpf.h>

#include "control/sys/sys.h"

/* Ours run first, since another filter could drop a marked frame or end the search. */
#define FILTER_PRIORITY 1

struct filter {
	const char *name; /* for messages */
	enum bpf_tc_attach_point side;
	__u32 handle;
};

/* Returns the id of the filter's program, or 0 if there is no such filter. */
__u32 tc_find(__u32 ifindex, const struct filter *filter);
/* Lists up to max handles of the BPF filters at ingress with our priority, and returns how many. */
int tc_list_handles(__u32 ifindex, __u32 *handles, int max);
/* Makes the qdisc if there is none, and replaces any filter with the same handle. */
int tc_attach(__u32 ifindex, const struct filter *filter, int program);
void tc_detach(__u32 ifindex, const struct filter *filter);

/* A failure counts as yes. */
bool tc_has_qdisc(__u32 ifindex);
/* Removes the qdisc unless it has a filter, and says whether it did. */
bool tc_remove_empty_qdisc(__u32 ifindex);
