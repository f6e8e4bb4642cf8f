// SPDX-License-Identifier: MIT
#include "control/datapath/tc.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <net/if.h>

#include "control/datapath/programs.h"
#include "control/sys/netlink.h"

#define INGRESS TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)
#define EGRESS	TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS)

#define NETNS	    "/proc/self/ns/net"
#define NAME_PREFIX "weir_"

static __u32 find_on_clsact(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	programs_capture_log();
	return bpf_tc_query(&hook, &opts) ? 0 : opts.prog_id;
}

__u32 tc_find(const struct state *state, __u32 ifindex, const struct filter *filter)
{
	return tcx_find(state, ifindex, filter) ?: find_on_clsact(ifindex, filter);
}

static int dump(int type, __u32 ifindex, __u32 parent, netlink_reader *reader, void *context)
{
	struct netlink_request request;
	struct tcmsg *header = netlink_start(&request, type, NLM_F_DUMP, sizeof(*header));

	header->tcm_ifindex = (int)ifindex;
	header->tcm_parent = parent;
	return netlink_ask(&request, reader, context);
}

struct entry_list {
	struct tc_entry *entries;
	int count;
};

static void note_entry(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *kind = netlink_attr(message, sizeof(*header), TCA_KIND);
	const struct nlattr *options = netlink_attr(message, sizeof(*header), TCA_OPTIONS), *name;
	struct entry_list *list = context;
	struct tc_entry *entry = &list->entries[list->count];

	if (!header->tcm_handle || header->tcm_info >> 16 != FILTER_PRIORITY || !kind ||
	    strcmp(mnl_attr_get_str(kind), "bpf") != 0 || list->count == TC_MAX_ENTRIES ||
	    netlink_u32(netlink_attr(message, sizeof(*header), TCA_CHAIN), 0))
		return;
	list->count++;
	*entry = (struct tc_entry){ .prog_id = netlink_u32(netlink_nested(options, TCA_BPF_ID), 0),
				    .handle = header->tcm_handle };
	/* libbpf names a filter "PROGRAM:[ID]". */
	name = netlink_nested(options, TCA_BPF_NAME);
	if (name)
		snprintf(entry->name, sizeof(entry->name), "%.*s",
			 (int)strcspn(mnl_attr_get_str(name), ":"), mnl_attr_get_str(name));
}

int tc_list(__u32 ifindex, enum bpf_tc_attach_point side, struct tc_entry *entries)
{
	struct entry_list list = { entries, tcx_list(ifindex, side, entries, TC_MAX_ENTRIES) };

	dump(RTM_GETTFILTER, ifindex, side == BPF_TC_INGRESS ? INGRESS : EGRESS, note_entry, &list);
	return list.count;
}

/* Of the filters of one priority, the newest runs first. */
static int attach_to_clsact(__u32 ifindex, const struct filter *filter, int program)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .prog_fd = program, .flags = BPF_TC_F_REPLACE,
		    .handle = filter->handle, .priority = FILTER_PRIORITY);
	int err;

	programs_capture_log();
	err = bpf_tc_hook_create(&hook);
	if (err && err != -EEXIST)
		return err;
	programs_capture_log();
	return bpf_tc_attach(&hook, &opts);
}

void tc_detach_from_clsact(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	if (find_on_clsact(ifindex, filter))
		bpf_tc_detach(&hook, &opts);
}

int tc_attach(const struct state *state, __u32 ifindex, const struct filter *filter, int program)
{
	const bool tcx = tcx_is_available();
	char name[IF_NAMESIZE];
	int err;

	programs_capture_log();
	err = tcx ? tcx_attach(state, ifindex, filter, program) :
		    attach_to_clsact(ifindex, filter, program);
	if (!err && tcx)
		tc_detach_from_clsact(ifindex, filter);
	/* An interface that no longer exists needs no filter. */
	if (!err || err == -ENODEV)
		return 0;
	return fail(-err, "cannot put the TC program %s on %s: %s", filter->name,
		    if_indextoname(ifindex, name) ?: "an interface",
		    tcx && err == -ERANGE ? "it has as many tcx programs as the kernel allows" :
					    programs_failure_text(err));
}

void tc_detach(const struct state *state, __u32 ifindex, const struct filter *filter)
{
	tcx_detach(state, ifindex, filter);
	tc_detach_from_clsact(ifindex, filter);
}

/*
 * The controllers of boxes that share an interface must not keep moving ahead of each other. They
 * may not read the name of a tcx program, and have no file in common but that of the network
 * namespace. So each holds a lock on the byte of that file whose offset is its program's id.
 */
static struct flock byte_of(__u32 prog_id, short type)
{
	return (struct flock){ .l_type = type, .l_start = prog_id, .l_len = 1 };
}

void tc_announce(int program)
{
	struct flock byte = byte_of(programs_id(program), F_RDLCK);
	static int netns = -1;

	if (netns < 0)
		netns = open(NETNS, O_RDONLY | O_CLOEXEC);
	if (byte.l_start)
		fcntl(netns, F_OFD_SETLK, &byte);
}

static bool is_announced(__u32 prog_id)
{
	scoped_fd netns = open(NETNS, O_RDONLY | O_CLOEXEC);
	struct flock byte = byte_of(prog_id, F_WRLCK);

	return !fcntl(netns, F_OFD_GETLK, &byte) && byte.l_type != F_UNLCK;
}

static bool is_weirs(const struct tc_entry *entry)
{
	return entry->name[0] ? !strncmp(entry->name, NAME_PREFIX, strlen(NAME_PREFIX)) :
				is_announced(entry->prog_id);
}

/* Lists the hook's entries, and returns the place of that program's, or -1. */
static int find_place(__u32 ifindex, enum bpf_tc_attach_point side, int program,
		      struct tc_entry *entries)
{
	const __u32 id = programs_id(program);
	const int count = id ? tc_list(ifindex, side, entries) : 0;

	for (int i = 0; i < count; i++)
		if (entries[i].prog_id == id)
			return i;
	return -1;
}

bool tc_find_ahead(__u32 ifindex, enum bpf_tc_attach_point side, int program,
		   struct tc_entry *other)
{
	struct tc_entry entries[TC_MAX_ENTRIES];
	const int place = find_place(ifindex, side, program, entries);

	for (int i = 0; i < place; i++) {
		*other = entries[i];
		if (!is_weirs(other))
			return true;
	}
	return false;
}

/*
 * tcx takes a program only once, and needs some milliseconds to let go of it. Meanwhile a filter on
 * clsact gets what the other programs pass on.
 */
static int move_link(const struct state *state, __u32 ifindex, const struct filter *filter,
		     int program)
{
	const bool had_qdisc = tc_has_qdisc(ifindex);
	int err;

	attach_to_clsact(ifindex, filter, program);
	tcx_detach(state, ifindex, filter);
	err = tc_attach(state, ifindex, filter, program);
	if (!had_qdisc)
		tc_remove_empty_qdisc(ifindex);
	return err;
}

int tc_move_first(const struct state *state, __u32 ifindex, const struct filter *filter,
		  int program)
{
	struct tc_entry entries[TC_MAX_ENTRIES];
	const int place = find_place(ifindex, filter->side, program, entries);
	struct filter found = *filter;

	if (place < 0)
		return 0;
	if (!entries[place].handle)
		return move_link(state, ifindex, filter, program);
	found.handle = entries[place].handle;
	if (!tcx_is_available())
		tc_detach_from_clsact(ifindex, &found);
	return tc_attach(state, ifindex, &found, program);
}

/* A dump of qdiscs covers every interface, so the search names the one that matters. */
struct search {
	__u32 ifindex;
	bool found;
};

static void note_match(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	struct search *search = context;

	search->found |=
		message->nlmsg_type == RTM_NEWTFILTER ||
		(header->tcm_ifindex == (int)search->ifindex && header->tcm_parent == TC_H_CLSACT);
}

/* Whether the interface has a clsact qdisc, or a filter under parent. A failure counts as yes. */
static bool finds(int type, __u32 ifindex, __u32 parent)
{
	struct search search = { ifindex, false };

	return dump(type, ifindex, parent, note_match, &search) || search.found;
}

bool tc_has_qdisc(__u32 ifindex)
{
	return finds(RTM_GETQDISC, ifindex, 0);
}

bool tc_remove_empty_qdisc(__u32 ifindex)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex,
		    .attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS);

	if (finds(RTM_GETTFILTER, ifindex, INGRESS) || finds(RTM_GETTFILTER, ifindex, EGRESS))
		return false;
	programs_capture_log();
	bpf_tc_hook_destroy(&hook);
	return true;
}
