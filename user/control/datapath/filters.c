// SPDX-License-Identifier: MIT
#include "control/datapath/filters.h"

#include <bpf/libbpf.h>
#include <linux/pkt_sched.h>

#include "control/datapath/programs.h"
#include "control/sys/iface.h"
#include "control/sys/netlink.h"

/* Ours run first, since another filter could drop a marked frame or end the search. */
#define PRIORITY 1

/* The handles differ because an 'ingress' qdisc, unlike clsact, puts both filters at ingress. */
static __u32 handle_of(enum bpf_tc_attach_point side)
{
	return WEIR_MAGIC + (side == BPF_TC_EGRESS);
}

/* Returns the id of the filter's program, or 0 if there is no such filter. */
static __u32 has_handle(__u32 ifindex, enum bpf_tc_attach_point side, __u32 handle)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle, .priority = PRIORITY);

	programs_capture_log();
	return bpf_tc_query(&hook, &filter) ? 0 : filter.prog_id;
}

__u32 filters_batch_program(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	if (map_get(state->ports, ifindex, &record) || !record.at_tc)
		return 0;
	return has_handle(ifindex, BPF_TC_INGRESS, handle_of(BPF_TC_INGRESS));
}

/* A dump of qdiscs covers every interface, so the search names the one that matters. */
struct tc_search {
	__u32 ifindex;
	bool found;
};

static void note_match(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	struct tc_search *search = context;

	search->found |=
		message->nlmsg_type == RTM_NEWTFILTER ||
		(header->tcm_ifindex == (int)search->ifindex && header->tcm_parent == TC_H_CLSACT);
}

/* Whether the interface has a clsact qdisc, or a filter under parent. A failure counts as yes. */
static bool tc_finds(int type, __u32 ifindex, __u32 parent)
{
	struct tc_search search = { ifindex, false };
	struct netlink_request request;
	struct tcmsg *header = netlink_start(&request, type, NLM_F_DUMP, sizeof(*header));

	header->tcm_ifindex = (int)ifindex;
	header->tcm_parent = parent;
	return netlink_ask(&request, note_match, &search) || search.found;
}

/* Records a qdisc as ours before it is made, so that a kill cannot leave one unowned. */
static int claim_qdisc(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	if (record->owns_qdisc || tc_finds(RTM_GETQDISC, ifindex, 0))
		return 0;
	record->owns_qdisc = true;
	return map_set(state->ports, ifindex, record);
}

static int add_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
		      enum bpf_tc_attach_point side)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	scoped_fd batch = record->at_tc ? state_open_pin(state, "progs", "weir_batch") : -1;
	int ingress = record->at_tc ? batch : state->relay_prog;
	LIBBPF_OPTS(bpf_tc_opts, filter,
		    .prog_fd = side == BPF_TC_INGRESS ? ingress : state->watch_prog,
		    .flags = BPF_TC_F_REPLACE, .handle = handle_of(side), .priority = PRIORITY);
	int err = claim_qdisc(state, ifindex, record) ?: bpf_tc_hook_create(&hook);

	if (!err || err == -EEXIST) {
		programs_capture_log();
		err = bpf_tc_attach(&hook, &filter);
	}
	/* An interface that no longer exists needs no filter. */
	if (err && err != -ENODEV)
		return fail(-err, "cannot put the TC %s on %s: %s",
			    side == BPF_TC_INGRESS ? "relay" : "watch", record->name,
			    programs_failure_text(err));
	if (side == BPF_TC_EGRESS && has_handle(ifindex, BPF_TC_INGRESS, handle_of(side)))
		return fail(EBUSY,
			    "cannot watch replies on %s: replace its 'ingress' qdisc with 'clsact'",
			    record->name);
	return 0;
}

static void remove_filter(__u32 ifindex, struct weir_port *record, enum bpf_tc_attach_point side)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = side);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle_of(side), .priority = PRIORITY);

	programs_capture_log();
	bpf_tc_detach(&hook, &filter);
	hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
	if (record->owns_qdisc &&
	    !tc_finds(RTM_GETTFILTER, ifindex, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)) &&
	    !tc_finds(RTM_GETTFILTER, ifindex, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS))) {
		bpf_tc_hook_destroy(&hook);
		record->owns_qdisc = false;
	}
}

void filters_remove(__u32 ifindex, struct weir_port *record)
{
	remove_filter(ifindex, record, BPF_TC_INGRESS);
	remove_filter(ifindex, record, BPF_TC_EGRESS);
}

static int sync_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
		       enum bpf_tc_attach_point side, bool wanted)
{
	programs_capture_log();
	if (wanted)
		return add_filter(state, ifindex, record, side);
	remove_filter(ifindex, record, side);
	return 0;
}

/* A setting that sends frames to the filters goes off before they go, and on after they come. */
static int sync_all(struct state *state, unsigned int merge_port)
{
	struct weir_config *settings = &state->settings;
	enum weir_relay_mode needed = WEIR_RELAY_NONE;
	struct weir_port record;
	int err;

	for_each_attached(ifindex, state)
		if (!map_get(state->ports, ifindex, &record))
			needed = MAX(needed, record.needs_relay);
	if (!merge_port)
		settings->merge_port = 0;
	if (!needed)
		settings->relay = WEIR_RELAY_NONE;
	err = state_save_settings(state);
	for_each_attached(ifindex, state) {
		err = err ?: map_get(state->ports, ifindex, &record);
		if (err)
			break;
		err = sync_filter(state, ifindex, &record, BPF_TC_INGRESS,
				  record.at_tc || needed || merge_port || settings->watch);
		err = err ?: sync_filter(state, ifindex, &record, BPF_TC_EGRESS, settings->watch);
		map_set(state->ports, ifindex, &record);
	}
	if (err)
		return err;
	settings->merge_port = merge_port;
	settings->relay = needed;
	return state_save_settings(state);
}

int filters_sync(struct state *state)
{
	return sync_all(state, state->settings.merge_port);
}

int filters_set_merge_port(struct state *state, unsigned int port)
{
	char reason[ERROR_LEN];
	struct iface iface;
	int err;

	/* Without GRO the results would not be merged, and then XDP sends them faster. */
	for_each_attached(ifindex, state)
		if (port && !iface_by_index(ifindex, &iface) && !iface_has_gro(&iface))
			port = 0;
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
	return state_save_settings(state) ?: filters_sync(state);
}

bool filter_is_missing(const struct state *state, __u32 ifindex)
{
	const struct weir_config *settings = &state->settings;
	bool missing = (settings->relay || settings->merge_port || settings->watch) &&
		       !has_handle(ifindex, BPF_TC_INGRESS, handle_of(BPF_TC_INGRESS));
	struct iface iface;

	missing |= settings->watch && !has_handle(ifindex, BPF_TC_EGRESS, handle_of(BPF_TC_EGRESS));
	return missing && !iface_by_index(ifindex, &iface);
}

int filters_repair(struct state *state)
{
	for_each_attached(ifindex, state)
		if (filter_is_missing(state, ifindex))
			return filters_sync(state);
	return 0;
}
