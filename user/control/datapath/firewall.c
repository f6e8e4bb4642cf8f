// SPDX-License-Identifier: MIT
#include "control/datapath/firewall.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <sodium.h>

#include "control/datapath/resume.h"

bool firewall_is_readable(void)
{
	/* The least program that calls bpf_probe_read_kernel(), which lockdown refuses to load. */
	const struct bpf_insn probe[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_X,
		  .dst_reg = BPF_REG_1,
		  .src_reg = BPF_REG_10 },
		/* NOLINTNEXTLINE(misc-redundant-expression): the last two are both 0 */
		{ .code = BPF_ALU64 | BPF_ADD | BPF_K, .dst_reg = BPF_REG_1, .imm = -8 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3 },
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	scoped_fd program = bpf_prog_load(BPF_PROG_TYPE_XDP, NULL, "Dual MIT/GPL", probe,
					  ARRAY_SIZE(probe), NULL);

	return program >= 0;
}

/* Looks inside unnamed structures and unions too, in which hardened kernels wrap members. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the kernel's types nest */
static struct weir_member_span find_in_type(const struct btf *btf, __u32 id, const char *name)
{
	const struct btf_type *type = btf__type_by_id(btf, id);

	for (int i = 0; type && btf_is_composite(type) && i < btf_vlen(type); i++) {
		const struct btf_member *member = &btf_members(type)[i];
		struct weir_member_span span = { 0 };

		if (!member->name_off)
			span = find_in_type(btf, member->type, name);
		else if (!strcmp(btf__name_by_offset(btf, member->name_off), name))
			span.size = MAX(btf__resolve_size(btf, member->type), 0);
		span.offset += btf_member_bit_offset(type, i) / 8;
		if (span.size)
			return span;
	}
	return (struct weir_member_span){ 0 };
}

static struct weir_member_span find_member(const struct btf *btf, const char *type,
					   const char *name)
{
	int id = btf__find_by_name_kind(btf, type, BTF_KIND_STRUCT);

	return id > 0 ? find_in_type(btf, id, name) : (struct weir_member_span){ 0 };
}

static struct weir_member_span find_hooks(const struct btf *btf, const char *name)
{
	struct weir_member_span hooks = find_member(btf, "netns_nf", name);

	hooks.offset += find_member(btf, "net", "nf").offset;
	return hooks;
}

/* Returns false if the kernel lacks a member that it should have. Netfilter may be left out. */
static bool find_places(const struct btf *btf, struct weir_hook_places *places)
{
	*places = (struct weir_hook_places){
		.ipv4 = find_hooks(btf, "hooks_ipv4"),
		.ipv6 = find_hooks(btf, "hooks_ipv6"),
		.bridge = find_hooks(btf, "hooks_bridge"),
		.commits = find_member(btf, "net", "nft"),
		.devices = find_member(btf, "net", "dev_base_head"),
		.link = find_member(btf, "net_device", "dev_list"),
		.ingress = find_member(btf, "net_device", "nf_hooks_ingress"),
		.nsproxy = find_member(btf, "task_struct", "nsproxy"),
		.net = find_member(btf, "nsproxy", "net_ns"),
		.ifindex = find_member(btf, "net_device", "ifindex"),
		.device_net = find_member(btf, "net_device", "nd_net"),
		.map_id = find_member(btf, "bpf_map", "id"),
		.device = find_member(btf, "sk_buff", "dev"),
		.arrived_on = find_member(btf, "sk_buff", "skb_iif"),
		.tc_index = find_member(btf, "sk_buff", "tc_index"),
		.head = find_member(btf, "sk_buff", "head"),
		.data = find_member(btf, "sk_buff", "data"),
		.mac_header = find_member(btf, "sk_buff", "mac_header"),
		.network_header = find_member(btf, "sk_buff", "network_header"),
		.transport_header = find_member(btf, "sk_buff", "transport_header"),
	};
	if (btf__find_by_name_kind(btf, "nf_hook_ops", BTF_KIND_STRUCT) > 0 &&
	    !(find_member(btf, "net", "nf").size && places->ipv4.size && places->ipv6.size))
		return false;
	return places->devices.size && places->link.size && places->nsproxy.size &&
	       places->net.size;
}

/* Returns a value that no drop has if the kernel lacks that reason. */
static __u32 find_reason(const struct btf *btf, const struct btf_type *reasons, const char *name)
{
	for (int i = 0; i < btf_vlen(reasons); i++)
		if (!strcmp(btf__name_by_offset(btf, btf_enum(reasons)[i].name_off), name))
			return btf_enum(reasons)[i].val;
	return UINT32_MAX;
}

/* Fills in what weir_lost_drop needs. It counts nothing without a tag. */
static void prepare_for_drops(const struct btf *btf, struct weir_firewall *firewall)
{
	/* The gred qdisc picks its queue by the low four bits of tc_index, so those stay 0. */
	const __u32 step = 1 << 4;
	int id = btf__find_by_name_kind(btf, "skb_drop_reason", BTF_KIND_ENUM);
	const struct btf_type *reasons = id > 0 ? btf__type_by_id(btf, id) : NULL;

	if (!reasons)
		return;
	firewall->reasons = (struct weir_kernel_reasons){
		.none = find_reason(btf, reasons, "SKB_DROP_REASON_NOT_SPECIFIED"),
		.tc_ingress = find_reason(btf, reasons, "SKB_DROP_REASON_TC_INGRESS"),
		.socket_full = find_reason(btf, reasons, "SKB_DROP_REASON_SOCKET_RCVBUFF"),
		.sockets_full = find_reason(btf, reasons, "SKB_DROP_REASON_PROTO_MEM"),
	};
	/* It is random, to tell apart the boxes that share an interface. */
	firewall->tag = (1 + randombytes_uniform(UINT16_MAX / step)) * step;
}

int firewall_locate(const struct state *state)
{
	struct weir_resume task = { .task = WEIR_RESUME_LOCATE };
	struct weir_firewall firewall = { .unreadable = true };
	struct btf *btf = btf__load_vmlinux_btf();
	bool found = btf && find_places(btf, &firewall.places);
	int err;

	if (found)
		prepare_for_drops(btf, &firewall);
	err = map_set(state->firewall, 0, &firewall);
	btf__free(btf);
	if (err || !found)
		return err;
	err = resume_do(state->resume_prog, &task);
	return MIN(err, 0);
}

enum firewall_finding firewall_find(const struct state *state)
{
	struct weir_resume task = { .task = WEIR_RESUME_LOOK };
	struct weir_firewall firewall;

	if (resume_do(state->resume_prog, &task) < 0 || map_get(state->firewall, 0, &firewall) ||
	    firewall.unreadable)
		return FIREWALL_ASSUMED;
	return firewall.present ? FIREWALL_PRESENT : FIREWALL_ABSENT;
}
