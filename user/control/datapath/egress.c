// SPDX-License-Identifier: MIT
#include "control/datapath/egress.h"

#include "control/state/inner_maps.h"
#include "control/sys/iface.h"

struct index_set {
	__u32 indexes[WEIR_MAX_PORTS];
	int count;
};

static bool set_has(const struct index_set *set, __u32 index)
{
	for (int i = 0; i < set->count; i++)
		if (set->indexes[i] == index)
			return true;
	return false;
}

static void read_set(int map, struct index_set *set)
{
	set->count = map_keys(map, set->indexes, sizeof(__u32), WEIR_MAX_PORTS);
}

struct exits {
	struct index_set attached, wanted;
	__u32 masters[WEIR_MAX_PORTS]; /* of the wanted */
};

/* A request on a bond is seen arriving on one of its members, and its reply leaves there. */
static void collect_exit(const struct iface *iface, void *context)
{
	struct exits *exits = context;

	if ((set_has(&exits->attached, iface->index) || set_has(&exits->attached, iface->master)) &&
	    exits->wanted.count < WEIR_MAX_PORTS) {
		exits->masters[exits->wanted.count] = iface->master;
		exits->wanted.indexes[exits->wanted.count++] = iface->index;
	}
}

int egress_set_entry(const struct state *state, int devmap, __u32 key, __u32 ifindex)
{
	const struct bpf_devmap_val value = { ifindex, { .fd = state->finish_prog } };

	return map_set(devmap, key, &value);
}

int egress_add_twins(const struct state *state, __u32 ifindex)
{
	struct weir_port record;
	scoped_fd devmap = -1;
	__u32 id;
	int err;

	if (!map_get(state->twins, ifindex, &id) || map_get(state->ports, ifindex, &record))
		return 0;
	devmap = map_create_devmap(BPF_MAP_TYPE_DEVMAP, "weir_twin_dev", 2);
	if (devmap < 0)
		return devmap;
	err = egress_set_entry(state, devmap, 0, ifindex) ?:
		      egress_set_entry(state, devmap, 1, ifindex);
	return err ?: inner_put(state, state->twins, ifindex, devmap);
}

int egress_sync(const struct state *state)
{
	scoped_fd devmap = inner_open(state, state->egress, 0);
	struct index_set reachable;
	struct exits exits = { 0 };
	int err;

	if (devmap < 0)
		return devmap;
	read_set(state->ports, &exits.attached);
	read_set(devmap, &reachable);
	err = iface_each(collect_exit, &exits);
	/* A cursor is made first and removed last, so the cursors list all that may be left. */
	for_each_key(index, state->cursors) {
		if (err || set_has(&exits.wanted, index))
			continue;
		err = map_unset(devmap, index) ?: inner_remove(state, state->twins, index);
		err = err ?: map_unset(state->bonds, index) ?: map_unset(state->cursors, index);
	}
	for (int i = 0; i < exits.wanted.count && !err; i++) {
		__u32 index = exits.wanted.indexes[i];

		if (!set_has(&reachable, index))
			err = map_zero_cpus(state->cursors, index, sizeof(__u64)) ?:
				      egress_set_entry(state, devmap, index, index);
		if (!err && !set_has(&exits.attached, index))
			err = map_set(state->bonds, index, &exits.masters[i]);
	}
	return err;
}

static int renew_devmap(const struct state *state, int devmap)
{
	struct bpf_devmap_val value;
	int err = 0;

	for_each_key(key, devmap)
		if (!err && !map_get(devmap, key, &value))
			err = egress_set_entry(state, devmap, key, value.ifindex);
	return err;
}

_Static_assert(WEIR_MAX_JOBS <= WEIR_MAX_PORTS, "a set holds the keys of any of these maps");

int egress_renew(const struct state *state)
{
	const int outers[] = { state->egress, state->twins, state->fanouts };
	struct index_set keys;
	int err = 0;

	for (size_t o = 0; o < ARRAY_SIZE(outers) && !err; o++) {
		keys.count = inner_list(state, outers[o], keys.indexes, WEIR_MAX_PORTS);
		err = MIN(keys.count, 0);
		for (int i = 0; i < keys.count && !err; i++) {
			scoped_fd devmap = inner_open(state, outers[o], keys.indexes[i]);

			err = devmap < 0 ? devmap : renew_devmap(state, devmap);
		}
	}
	return err;
}
