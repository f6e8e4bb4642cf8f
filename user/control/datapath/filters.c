// SPDX-License-Identifier: MIT
#include "control/datapath/filters.h"

#include <bpf/libbpf.h>
#include <linux/pkt_sched.h>

#include "control/datapath/programs.h"
#include "control/state/map.h"
#include "control/sys/iface.h"
#include "control/sys/netlink.h"

/* First, since another filter could drop a marked frame, or end the search with its verdict. */
#define PRIORITY 1

/* They differ because an 'ingress' qdisc, unlike clsact, takes either side to mean ingress. */
static __u32 handle_of(enum bpf_tc_attach_point side)
{
	return WEIR_MAGIC + (side == BPF_TC_EGRESS);
}

static bool has_handle(__u32 ifindex, enum bpf_tc_attach_point side, __u32 handle)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle, .priority = PRIORITY);

	programs_capture_log();
	return !bpf_tc_query(&hook, &filter);
}

struct qdisc_search {
	__u32 ifindex;
	bool found;
};

static void note_qdisc(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	struct qdisc_search *search = context;

	search->found |=
		header->tcm_ifindex == (int)search->ifindex && header->tcm_parent == TC_H_CLSACT;
}

/* It is claimed before it is made, so that a killed command cannot leave one with no owner. */
static int claim_qdisc(const struct state *state, __u32 ifindex, struct weir_port *port)
{
	struct qdisc_search search = { ifindex, false };
	struct netlink_request request;

	netlink_start(&request, RTM_GETQDISC, NLM_F_DUMP, sizeof(struct tcmsg));
	if (port->owns_qdisc || netlink_ask(&request, note_qdisc, &search) || search.found)
		return 0;
	port->owns_qdisc = true;
	return map_set(state->ports, ifindex, port);
}

static int add_filter(const struct state *state, __u32 ifindex, struct weir_port *port,
		      enum bpf_tc_attach_point side)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	LIBBPF_OPTS(bpf_tc_opts, filter,
		    .prog_fd = side == BPF_TC_INGRESS ? state->relay_prog : state->watch_prog,
		    .flags = BPF_TC_F_REPLACE, .handle = handle_of(side), .priority = PRIORITY);
	int err = claim_qdisc(state, ifindex, port) ?: bpf_tc_hook_create(&hook);

	if (!err || err == -EEXIST) {
		programs_capture_log();
		err = bpf_tc_attach(&hook, &filter);
	}
	/* A port that no longer exists needs none. */
	if (err && err != -ENODEV)
		return fail(-err, "cannot put the TC %s on %s: %s",
			    side == BPF_TC_INGRESS ? "relay" : "watch", port->name,
			    programs_complaint(err));
	if (side == BPF_TC_EGRESS && has_handle(ifindex, BPF_TC_INGRESS, handle_of(side)))
		return fail(EBUSY,
			    "cannot watch replies on %s: replace its 'ingress' qdisc with 'clsact'",
			    port->name);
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

static void remove_filter(__u32 ifindex, struct weir_port *port, enum bpf_tc_attach_point side)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle_of(side), .priority = PRIORITY);

	programs_capture_log();
	bpf_tc_detach(&hook, &filter);
	hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
	if (port->owns_qdisc && !has_filters(ifindex, TC_H_MIN_INGRESS) &&
	    !has_filters(ifindex, TC_H_MIN_EGRESS)) {
		bpf_tc_hook_destroy(&hook);
		port->owns_qdisc = false;
	}
}

void filters_remove(__u32 ifindex, struct weir_port *port)
{
	remove_filter(ifindex, port, BPF_TC_INGRESS);
	remove_filter(ifindex, port, BPF_TC_EGRESS);
}

static int sync_filter(const struct state *state, __u32 ifindex, struct weir_port *port,
		       enum bpf_tc_attach_point side, bool wanted)
{
	programs_capture_log();
	if (wanted)
		return add_filter(state, ifindex, port, side);
	remove_filter(ifindex, port, side);
	return 0;
}

static int set_relay(struct state *state, enum weir_relay_mode relay)
{
	state->settings.relay = relay;
	return map_set(state->config, 0, &state->settings);
}

/* Results go to be merged only once the filters are there. */
static int sync_all(struct state *state, unsigned int merge_port)
{
	enum weir_relay_mode needed = WEIR_RELAY_NONE;
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(state, indexes), err = 0;
	struct weir_port port;

	for (int i = 0; i < count; i++)
		if (!map_get(state->ports, indexes[i], &port))
			needed = MAX(needed, port.needs_relay);

	/* The flag goes off before the filters, and on after them. */
	if (!merge_port)
		state->settings.merge_port = 0;
	err = set_relay(state, needed ? state->settings.relay : WEIR_RELAY_NONE);
	for (int i = 0; i < count && !err; i++) {
		err = map_get(state->ports, indexes[i], &port);
		if (err)
			break;
		err = sync_filter(state, indexes[i], &port, BPF_TC_INGRESS,
				  needed || merge_port || state->settings.watch);
		err = err   ?:
			      sync_filter(state, indexes[i], &port, BPF_TC_EGRESS,
					  state->settings.watch);
		map_set(state->ports, indexes[i], &port);
	}
	if (err)
		return err;
	state->settings.merge_port = merge_port;
	return set_relay(state, needed);
}

int filters_sync(struct state *state)
{
	return sync_all(state, state->settings.merge_port);
}

static bool all_have_gro(const struct state *state)
{
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(state, indexes);
	struct iface iface;

	for (int i = 0; i < count; i++)
		if (!iface_by_index(indexes[i], &iface) && !iface_has_gro(&iface))
			return false;
	return true;
}

int filters_set_merge_port(struct state *state, unsigned int port)
{
	char reason[ERROR_LEN];
	int err;

	/* Results that are not merged go faster by XDP. */
	port = port && all_have_gro(state) ? port : 0;
	err = state->settings.merge_port == port ? 0 : sync_all(state, port);
	if (!err || !port)
		return err;
	memcpy(reason, last_error(), sizeof(reason));
	sync_all(state, 0);
	return fail(-err, "results are fanned out one by one, which is slower: %s", reason);
}

int filters_set_watch(struct state *state, bool watch)
{
	if (state->settings.watch == watch)
		return 0;
	/* Saved first, so that whoever undoes a failure here knows to take the filters off. */
	state->settings.watch = watch;
	return map_set(state->config, 0, &state->settings) ?: filters_sync(state);
}

static bool has_filter(__u32 ifindex, enum bpf_tc_attach_point side)
{
	return has_handle(ifindex, side, handle_of(side));
}

bool filter_is_missing(const struct state *state, __u32 ifindex)
{
	struct iface iface;

	return (((state->settings.relay || state->settings.merge_port || state->settings.watch) &&
		 !has_filter(ifindex, BPF_TC_INGRESS)) ||
		(state->settings.watch && !has_filter(ifindex, BPF_TC_EGRESS))) &&
	       !iface_by_index(ifindex, &iface);
}

int filters_repair(struct state *state)
{
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(state, indexes);

	for (int i = 0; i < count; i++)
		if (filter_is_missing(state, indexes[i]))
			return filters_sync(state);
	return 0;
}
