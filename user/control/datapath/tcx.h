/* SPDX-License-Identifier: MIT */
/*
 * The part of tc.h that uses tcx. Each filter is a link, which the state pins as
 * links/NAME_IFINDEX. So it can be found and replaced without CAP_SYS_ADMIN, and goes when its
 * state does.
 */
#pragma once

#include <bpf/libbpf.h>

#include "control/state/state.h"

#define TC_MAX_ENTRIES 256

struct filter {
	const char *name; /* of its program */
	enum bpf_tc_attach_point side;
	__u32 handle; /* on clsact */
};

/* Anybody's program at a hook. */
struct tc_entry {
	__u32 prog_id;
	__u32 link_id; /* on tcx, if it has a link */
	__u32 handle;  /* on clsact; 0 on tcx */
	char name[BPF_OBJ_NAME_LEN];
};

bool tcx_is_available(void);
/* Lists up to max programs, in the order in which they run. A failure gives none. */
int tcx_list(__u32 ifindex, enum bpf_tc_attach_point side, struct tc_entry *entries, int max);

/* Returns the id of the filter's program, or 0. */
__u32 tcx_find(const struct state *state, __u32 ifindex, const struct filter *filter);
/* A filter that is there keeps its place, and a new one comes first. Sets no error sentence. */
int tcx_attach(const struct state *state, __u32 ifindex, const struct filter *filter, int program);
/* The interface may be gone. */
void tcx_detach(const struct state *state, __u32 ifindex, const struct filter *filter);
