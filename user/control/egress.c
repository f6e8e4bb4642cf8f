// SPDX-License-Identifier: MIT
#include "control/egress.h"

#include <bpf/libbpf.h>
#include <linux/pkt_sched.h>

#include "control/iface.h"
#include "control/map.h"
#include "control/netlink.h"
#include "control/programs.h"

/* First, since another filter could drop a marked frame, or end the search with its verdict. */
#define RELAY_PRIORITY 1
#define RELAY_HANDLE   WEIR_MAGIC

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
	struct index_set ports, wanted;
};

/* A request on a bond is seen arriving on one of its members, and its reply leaves there. */
static void collect_exit(const struct iface *iface, void *context)
{
	struct exits *exits = context;

	if ((set_has(&exits->ports, iface->index) || set_has(&exits->ports, iface->master)) &&
	    exits->wanted.count < WEIR_MAX_PORTS)
		exits->wanted.indexes[exits->wanted.count++] = iface->index;
}

int egress_set_entry(const struct state *state, int devmap, __u32 key, __u32 ifindex)
{
	const struct bpf_devmap_val value = { ifindex, { .fd = state->finish_prog } };

	return map_set(devmap, key, &value);
}

int egress_add_twins(const struct state *state, __u32 ifindex)
{
	struct weir_port port;
	scoped_fd devmap = -1;
	__u32 id;

	if (!map_get(state->twins, ifindex, &id) || map_get(state->ports, ifindex, &port))
		return 0;
	devmap = map_create_devmap(BPF_MAP_TYPE_DEVMAP, "weir_twin_dev", 2);
	if (devmap < 0)
		return devmap;
	return egress_set_entry(state, devmap, 0, ifindex)	   ?:
		       egress_set_entry(state, devmap, 1, ifindex) ?:
		       map_set(state->twins, ifindex, &devmap);
}

int egress_sync(const struct state *state)
{
	scoped_fd devmap = map_open_inner(state->egress, 0);
	struct index_set known, reachable;
	struct exits exits = { 0 };
	int err;

	if (devmap < 0)
		return devmap;
	read_set(state->ports, &exits.ports);
	read_set(state->cursors, &known);
	read_set(devmap, &reachable);
	err = iface_each(collect_exit, &exits);
	for (int i = 0; i < known.count && !err; i++)
		if (!set_has(&exits.wanted, known.indexes[i]))
			err = map_unset(devmap, known.indexes[i])		?:
				      map_unset(state->twins, known.indexes[i]) ?:
				      map_unset(state->cursors, known.indexes[i]);
	for (int i = 0; i < exits.wanted.count && !err; i++) {
		__u32 index = exits.wanted.indexes[i];

		if (!set_has(&reachable, index))
			err = map_zero_cpus(state->cursors, index, sizeof(__u64)) ?:
				      egress_set_entry(state, devmap, index, index);
	}
	return err;
}

static int relay_add(const struct state *state, __u32 ifindex, struct weir_port *port)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = state->relay_prog, .flags = BPF_TC_F_REPLACE,
		    .handle = RELAY_HANDLE, .priority = RELAY_PRIORITY);
	int err = bpf_tc_hook_create(&hook);

	if (!err)
		port->owns_qdisc = true;
	if (!err || err == -EEXIST) {
		programs_capture_log();
		err = bpf_tc_attach(&hook, &filter);
	}
	/* A port that no longer exists needs none. */
	if (err && err != -ENODEV)
		return fail(-err, "cannot put the TC relay on %s: %s", port->name,
			    programs_complaint(err));
	return 0;
}

static void note_filter(const struct nlmsghdr *message, void *found)
{
	*(bool *)found |= message->nlmsg_type == RTM_NEWTFILTER;
}

static bool has_filters(__u32 ifindex, __u32 side)
{
	struct netlink_request request;
	struct tcmsg *header = netlink_start(&request, RTM_GETTFILTER, NLM_F_DUMP, sizeof(*header));
	bool found = false;

	header->tcm_ifindex = (int)ifindex;
	header->tcm_parent = TC_H_MAKE(TC_H_CLSACT, side);
	return netlink_ask(&request, note_filter, &found) || found;
}

void relay_remove(__u32 ifindex, struct weir_port *port)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = RELAY_HANDLE, .priority = RELAY_PRIORITY);

	programs_capture_log();
	bpf_tc_detach(&hook, &filter);
	hook.attach_point |= BPF_TC_EGRESS;
	if (port->owns_qdisc && !has_filters(ifindex, TC_H_MIN_INGRESS) &&
	    !has_filters(ifindex, TC_H_MIN_EGRESS))
		bpf_tc_hook_destroy(&hook);
	port->owns_qdisc = false;
}

static int set_relay(struct state *state, enum weir_relay_mode relay)
{
	state->settings.relay = relay;
	return map_set(state->config, 0, &state->settings);
}

int relay_sync(struct state *state)
{
	struct weir_port port;
	struct index_set ports;
	enum weir_relay_mode needed = WEIR_RELAY_NONE;
	int err = 0;

	read_set(state->ports, &ports);
	for (int i = 0; i < ports.count; i++)
		if (!map_get(state->ports, ports.indexes[i], &port))
			needed = MAX(needed, port.needs_relay);

	/* The flag goes off before the filters, and on after them. */
	if (!needed)
		err = set_relay(state, WEIR_RELAY_NONE);
	programs_capture_log();
	for (int i = 0; i < ports.count && !err; i++) {
		err = map_get(state->ports, ports.indexes[i], &port);
		if (err)
			break;
		if (needed)
			err = relay_add(state, ports.indexes[i], &port);
		else
			relay_remove(ports.indexes[i], &port);
		map_set(state->ports, ports.indexes[i], &port);
	}
	return err ?: set_relay(state, needed);
}

bool relay_is_missing(const struct state *state, __u32 ifindex)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = RELAY_HANDLE, .priority = RELAY_PRIORITY);
	struct iface iface;

	programs_capture_log();
	return state->settings.relay && bpf_tc_query(&hook, &filter) &&
	       !iface_by_index(ifindex, &iface);
}

int relay_repair(struct state *state)
{
	struct index_set ports;

	read_set(state->ports, &ports);
	for (int i = 0; i < ports.count; i++)
		if (relay_is_missing(state, ports.indexes[i]))
			return relay_sync(state);
	return 0;
}
