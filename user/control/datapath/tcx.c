// SPDX-License-Identifier: MIT
#include "control/datapath/tcx.h"

#include <bpf/bpf.h>
#include <sys/syscall.h>

#include "control/sys/netns.h"

/* From the <linux/bpf.h> of Linux 6.6. Debian 12 has that of 6.1, and a libbpf to match. */
enum {
	TCX_ATTACH_INGRESS = 46,
	TCX_ATTACH_EGRESS = 47,
	TCX_ATTACH_FIRST = 1 << 3, /* BPF_F_BEFORE, with no program to go before */
};

struct query {
	__u32 ifindex, attach_type, query_flags, attach_flags;
	__aligned_u64 prog_ids;
	__u32 count, unused;
	__aligned_u64 prog_flags, link_ids, link_flags, revision;
};

static __u32 attach_type(enum bpf_tc_attach_point side)
{
	return side == BPF_TC_INGRESS ? TCX_ATTACH_INGRESS : TCX_ATTACH_EGRESS;
}

static int ask(struct query *query)
{
	return syscall(SYS_bpf, BPF_PROG_QUERY, query, sizeof(*query)) ? -errno : 0;
}

bool tcx_is_available(void)
{
	return !ask(&(struct query){ WEIR_LOOPBACK, .attach_type = TCX_ATTACH_INGRESS });
}

/* Without CAP_SYS_ADMIN the name stays empty. */
static void read_name(struct tc_entry *entry)
{
	scoped_fd program = bpf_prog_get_fd_by_id(entry->prog_id);
	struct bpf_prog_info info = { 0 };

	if (program >= 0 && !bpf_obj_get_info_by_fd(program, &info, &(__u32){ sizeof(info) }))
		snprintf(entry->name, sizeof(entry->name), "%s", info.name);
}

int tcx_list(__u32 ifindex, enum bpf_tc_attach_point side, struct tc_entry *entries, int max)
{
	__u32 programs[TC_MAX_ENTRIES] = { 0 }, links[TC_MAX_ENTRIES] = { 0 };
	struct query query = { .ifindex = ifindex,
			       .attach_type = attach_type(side),
			       .prog_ids = (uintptr_t)programs,
			       .count = TC_MAX_ENTRIES,
			       .link_ids = (uintptr_t)links };
	const int count = ask(&query) ? 0 : MIN((int)query.count, max);

	for (int i = 0; i < count; i++) {
		entries[i] = (struct tc_entry){ .prog_id = programs[i], .link_id = links[i] };
		read_name(&entries[i]);
	}
	return count;
}

static struct pin_path link_path(const struct state *state, __u32 ifindex,
				 const struct filter *filter)
{
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "%s_%u", filter->name, ifindex);
	return state_path(state, "links", name);
}

/* A link outlasts its interface, and 'bpftool link detach'. Its index is then 0. */
static __u32 attached_program(int link)
{
	struct bpf_link_info info = { 0 };

	if (link < 0 || bpf_obj_get_info_by_fd(link, &info, &(__u32){ sizeof(info) }))
		return 0;
	/* That of tcx is in the same place as that of XDP. */
	return info.xdp.ifindex ? info.prog_id : 0;
}

__u32 tcx_find(const struct state *state, __u32 ifindex, const struct filter *filter)
{
	scoped_fd link = bpf_obj_get(link_path(state, ifindex, filter).text);

	return link >= 0 && state->settings.netns_cookie == netns_cookie() ?
		       attached_program(link) :
		       0;
}

int tcx_attach(const struct state *state, __u32 ifindex, const struct filter *filter, int program)
{
	LIBBPF_OPTS(bpf_link_create_opts, opts, .flags = TCX_ATTACH_FIRST);
	const struct pin_path path = link_path(state, ifindex, filter);
	scoped_fd former = bpf_obj_get(path.text);
	scoped_fd link = -1;

	if (attached_program(former))
		return bpf_link_update(former, program, NULL);
	/* A pin that cannot be opened just now may still hold the filter. */
	if (former < 0 && former != -ENOENT)
		return former;
	unlink(path.text);
	link = bpf_link_create(program, (int)ifindex, attach_type(filter->side), &opts);
	return link < 0 ? link : state_pin(state, "links", strrchr(path.text, '/') + 1, link);
}

/* Removing the pin would do, but the kernel would then take the program off only later. */
void tcx_detach(const struct state *state, __u32 ifindex, const struct filter *filter)
{
	const struct pin_path path = link_path(state, ifindex, filter);
	scoped_fd link = bpf_obj_get(path.text);

	if (link >= 0) {
		bpf_link_detach(link);
		unlink(path.text);
	}
	rmdir(state_path(state, "links", NULL).text);
}
