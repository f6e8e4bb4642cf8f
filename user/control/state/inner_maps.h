/* SPDX-License-Identifier: MIT */
/*
 * The maps inside maps of maps. The kernel names them only by ids, and opening one by its id takes
 * CAP_SYS_ADMIN, so each is also pinned, as inner/OUTER_INDEX. The pin is made before the entry and
 * removed after it, so the pins list all that a killed writer may have left.
 */
#pragma once

#include "control/state/state.h"

struct inner_type {
	const char *name;
	__u32 size;
};

#define INNER_STRUCT(name)                    \
	{                                     \
		"" #name, sizeof(struct name) \
	}

struct inner_spec {
	enum bpf_map_type type;
	const char *name;
	struct inner_type key, value;
	__u32 entries;
	__u32 flags;
};

/* Where it can, the new map gets the BTF of the others, so that bpftool names its fields too. */
int inner_create(const struct state *state, const struct inner_spec *spec);
/* Returns a descriptor for the map that outer holds at index. */
int inner_open(const struct state *state, int outer, __u32 index);
int inner_put(const struct state *state, int outer, __u32 index, int map);
int inner_put_devmap(const struct state *state, int outer, __u32 index, enum bpf_map_type type,
		     const char *name, __u32 size);
/* An index that holds nothing is no failure. */
int inner_remove(const struct state *state, int outer, __u32 index);
/* Lists up to max indexes that have a pin, and returns how many. */
int inner_list(const struct state *state, int outer, __u32 *indexes, int max);

/* These handle only the pin, for the maps of an offloaded NIC, which are in no outer map. */
int inner_pin(const struct state *state, const char *name, __u32 index, int map);
int inner_open_pin(const struct state *state, const char *name, __u32 index);
int inner_unpin(const struct state *state, const char *name, __u32 index);
