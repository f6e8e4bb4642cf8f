// SPDX-License-Identifier: MIT
#include "control/datapath/egress.h"

#include "control/datapath/resume.h"
#include "control/state/inner_maps.h"
#include "control/sys/iface.h"

struct exits {
	struct index_set attached, wanted;
	__u32 masters[WEIR_MAX_PORTS]; /* of the wanted */
};

/* A request on a bond is seen arriving on one of its members, and its reply leaves there. */
static void collect_exit(const struct iface *iface, void *context)
{
	struct exits *exits = context;

	if ((index_set_has(&exits->attached, iface->index) ||
	     index_set_has(&exits->attached, iface->master)) &&
	    exits->wanted.count < WEIR_MAX_PORTS) {
		exits->masters[exits->wanted.count] = iface->master;
		exits->wanted.at[exits->wanted.count++] = iface->index;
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
	exits.attached.count = map_indexes(state->ports, exits.attached.at);
	reachable.count = map_indexes(devmap, reachable.at);
	err = iface_each(collect_exit, &exits);
	/* A cursor is made first and removed last, so the cursors list all that may be left. */
	for_each_key(index, state->cursors) {
		if (err || index_set_has(&exits.wanted, index))
			continue;
		err = map_unset(devmap, index) ?: inner_remove(state, state->twins, index);
		err = err ?: map_unset(state->bonds, index) ?: map_unset(state->cursors, index);
	}
	for (__u32 i = 0; i < exits.wanted.count && !err; i++) {
		__u32 index = exits.wanted.at[i];

		if (!index_set_has(&reachable, index))
			err = map_zero_cpus(state->cursors, index, sizeof(__u64)) ?:
				      egress_set_entry(state, devmap, index, index);
		if (!err && !index_set_has(&exits.attached, index))
			err = map_set(state->bonds, index, &exits.masters[i]);
	}
	return err;
}

int egress_count_skipped(const struct state *state, __u64 *due_before)
{
	struct weir_counters now;
	__u64 known;
	int err = map_sum_cpus(state->counters, 0, &now, sizeof(now));

	if (err)
		return err;
	known = now.copies_made + now.drops.copy_skipped;
	/* Fewer are due than before only if someone has cleared the counters. */
	if (*due_before > known && *due_before <= now.copies_due)
		RESUME_DROP(state->resume_prog, copy_skipped, MIN(*due_before - known, UINT32_MAX));
	*due_before = now.copies_due;
	return 0;
}

static int renew_devmap(const struct state *state, int outer, __u32 index)
{
	scoped_fd devmap = inner_open(state, outer, index);
	struct bpf_devmap_val value;
	int err = MIN(devmap, 0);

	for_each_key(key, devmap)
		if (!err && !map_get(devmap, key, &value))
			err = egress_set_entry(state, devmap, key, value.ifindex);
	return err;
}

_Static_assert(WEIR_MAX_JOBS <= WEIR_MAX_PORTS, "the keys of any of these maps fit the list");

int egress_renew(const struct state *state)
{
	const int outers[] = { state->egress, state->twins, state->fanouts };
	__u32 keys[WEIR_MAX_PORTS];
	int err = 0;

	for (size_t o = 0; o < ARRAY_SIZE(outers) && !err; o++) {
		int count = inner_list(state, outers[o], keys, WEIR_MAX_PORTS);

		err = MIN(count, 0);
		for (int i = 0; i < count && !err; i++)
			err = renew_devmap(state, outers[o], keys[i]);
	}
	return err;
}
