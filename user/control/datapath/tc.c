// SPDX-License-Identifier: MIT
#include "control/datapath/tc.h"

#include <linux/pkt_sched.h>
#include <net/if.h>

#include "control/datapath/programs.h"
#include "control/sys/netlink.h"

#define INGRESS TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)
#define EGRESS	TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS)

__u32 tc_find(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	programs_capture_log();
	return bpf_tc_query(&hook, &opts) ? 0 : opts.prog_id;
}

static int dump(int type, __u32 ifindex, __u32 parent, netlink_reader *reader, void *context)
{
	struct netlink_request request;
	struct tcmsg *header = netlink_start(&request, type, NLM_F_DUMP, sizeof(*header));

	header->tcm_ifindex = (int)ifindex;
	header->tcm_parent = parent;
	return netlink_ask(&request, reader, context);
}

struct handle_list {
	__u32 *handles;
	int count, max;
};

static void note_handle(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *kind = netlink_attr(message, sizeof(*header), TCA_KIND);
	struct handle_list *list = context;

	if (header->tcm_handle && header->tcm_info >> 16 == FILTER_PRIORITY && kind &&
	    !strcmp(mnl_attr_get_str(kind), "bpf") && list->count < list->max)
		list->handles[list->count++] = header->tcm_handle;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through list */
int tc_list_handles(__u32 ifindex, __u32 *handles, int max)
{
	struct handle_list list = { handles, 0, max };

	dump(RTM_GETTFILTER, ifindex, INGRESS, note_handle, &list);
	return list.count;
}

int tc_attach(__u32 ifindex, const struct filter *filter, int program)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .prog_fd = program, .flags = BPF_TC_F_REPLACE,
		    .handle = filter->handle, .priority = FILTER_PRIORITY);
	char name[IF_NAMESIZE];
	int err;

	programs_capture_log();
	err = bpf_tc_hook_create(&hook);
	if (!err || err == -EEXIST) {
		programs_capture_log();
		err = bpf_tc_attach(&hook, &opts);
	}
	/* An interface that no longer exists needs no filter. */
	if (!err || err == -ENODEV)
		return 0;
	return fail(-err, "cannot put the TC %s on %s: %s", filter->name,
		    if_indextoname(ifindex, name) ?: "an interface", programs_failure_text(err));
}

void tc_detach(__u32 ifindex, const struct filter *filter)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = filter->side);
	LIBBPF_OPTS(bpf_tc_opts, opts, .handle = filter->handle, .priority = FILTER_PRIORITY);

	programs_capture_log();
	bpf_tc_detach(&hook, &opts);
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
