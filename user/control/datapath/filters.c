// SPDX-License-Identifier: MIT
#include "control/datapath/filters.h"

#include <bpf/libbpf.h>
#include <linux/pkt_sched.h>

#include "control/datapath/programs.h"
#include "control/state/records.h"
#include "control/sys/iface.h"
#include "control/sys/netlink.h"

struct filter {
	const char *name;
	enum bpf_tc_attach_point side;
	__u32 handle;
};

/* The handles differ because an 'ingress' qdisc, unlike clsact, puts every filter at ingress. */
static const struct filter relay = { "relay", BPF_TC_INGRESS, WEIR_MAGIC };
static const struct filter watch = { "watch", BPF_TC_EGRESS, WEIR_MAGIC + 1 };
static const struct filter batch = { "program", BPF_TC_INGRESS, FILTER_BATCH_HANDLE };

/* Returns the id of the filter's program, or 0 if there is no such filter. */
static __u32 find_filter(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	programs_capture_log();
	return bpf_tc_query(&hook, &opts) ? 0 : opts.prog_id;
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
		      const struct filter *filter, int program)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .prog_fd = program, .flags = BPF_TC_F_REPLACE,
		    .handle = filter->handle, .priority = FILTER_PRIORITY);
	int err;

	programs_capture_log();
	err = claim_qdisc(state, ifindex, record) ?: bpf_tc_hook_create(&hook);
	if (!err || err == -EEXIST) {
		programs_capture_log();
		err = bpf_tc_attach(&hook, &opts);
	}
	/* An interface that no longer exists needs no filter. */
	if (err && err != -ENODEV)
		return fail(-err, "cannot put the TC %s on %s: %s", filter->name, record->name,
			    programs_failure_text(err));
	if (filter == &watch &&
	    find_filter(ifindex, &(struct filter){ watch.name, BPF_TC_INGRESS, watch.handle }))
		return fail(EBUSY,
			    "cannot watch replies on %s: replace its 'ingress' qdisc with 'clsact'",
			    record->name);
	return 0;
}

static void detach_filter(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	programs_capture_log();
	bpf_tc_detach(&hook, &opts);
}

static void remove_filter(__u32 ifindex, struct weir_port *record, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex,
		    .attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS);

	detach_filter(ifindex, filter);
	if (record->owns_qdisc &&
	    !tc_finds(RTM_GETTFILTER, ifindex, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)) &&
	    !tc_finds(RTM_GETTFILTER, ifindex, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS))) {
		bpf_tc_hook_destroy(&hook);
		record->owns_qdisc = false;
	}
}

void filters_remove(__u32 ifindex, struct weir_port *record)
{
	remove_filter(ifindex, record, &relay);
	remove_filter(ifindex, record, &watch);
}

static int add_batch(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	scoped_fd program = programs_open_batch(state);

	return program < 0 ? program : add_filter(state, ifindex, record, &batch, program);
}

int filters_add_batch(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	return map_get(state->ports, ifindex, &record) ?: add_batch(state, ifindex, &record);
}

static bool lacks_batch(__u32 ifindex, const struct weir_port *record)
{
	return record->passes && !find_filter(ifindex, &batch);
}

__u32 filters_find_batch(__u32 ifindex)
{
	return find_filter(ifindex, &batch);
}

void filters_remove_batch(__u32 ifindex)
{
	detach_filter(ifindex, &batch);
}

static int sync_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
		       const struct filter *filter, bool wanted)
{
	if (wanted && !record->at_tc)
		return add_filter(state, ifindex, record, filter,
				  filter == &relay ? state->relay_prog : state->watch_prog);
	remove_filter(ifindex, record, filter);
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
		err = sync_filter(state, ifindex, &record, &relay,
				  needed || merge_port || settings->watch);
		err = err ?: sync_filter(state, ifindex, &record, &watch, settings->watch);
		if (!err && lacks_batch(ifindex, &record))
			err = add_batch(state, ifindex, &record);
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

/* Only XDP's results are merged. Without GRO they would not be, and then XDP sends them faster. */
static bool can_merge(const struct state *state)
{
	struct iface iface;
	bool any = false;

	for_each_attached(ifindex, state) {
		if (port_aggregates_at_tc(state, ifindex) || iface_by_index(ifindex, &iface))
			continue;
		if (!iface_has_gro(&iface))
			return false;
		any = true;
	}
	return any;
}

int filters_set_merge_port(struct state *state, unsigned int port)
{
	char reason[ERROR_LEN];
	int err;

	port = port && can_merge(state) ? port : 0;
	err = state->settings.merge_port == port ? 0 : sync_all(state, port);
	if (!err || !port)
		return err;
	memcpy(reason, last_error(), sizeof(reason));
	sync_all(state, 0);
	return fail(-err, "results are fanned out one by one, which is slower: %s", reason);
}

int filters_set_watch(struct state *state, bool on)
{
	if (state->settings.watch == on)
		return 0;
	/* Saved first, so that whoever undoes a failure here knows to take the filters off. */
	state->settings.watch = on;
	return state_save_settings(state) ?: filters_sync(state);
}

bool filter_is_missing(const struct state *state, __u32 ifindex)
{
	const struct weir_config *settings = &state->settings;
	struct weir_port record = { 0 };
	struct iface iface;
	bool missing;

	map_get(state->ports, ifindex, &record);
	if (record.at_tc)
		return false;
	missing = (settings->relay || settings->merge_port || settings->watch) &&
		  !find_filter(ifindex, &relay);
	missing |= settings->watch && !find_filter(ifindex, &watch);
	missing |= lacks_batch(ifindex, &record);
	return missing && !iface_by_index(ifindex, &iface);
}

int filters_repair(struct state *state)
{
	for_each_attached(ifindex, state)
		if (filter_is_missing(state, ifindex))
			return filters_sync(state);
	return 0;
}
