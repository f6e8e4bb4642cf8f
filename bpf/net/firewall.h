/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Whether the host has a firewall, which XDP runs ahead of. The program looks at the kernel's own
 * table of netfilter hooks. So it sees nftables, iptables and ebtables alike, and sees a rule that
 * is added while no process of Weir's is running.
 */
#pragma once

#include "layout/slow_path.h"
#include "net/base.h"

#define LOOK_INTERVAL_NS 1000000ULL
/* A host with more devices than this is assumed to have a hook on one of the rest. */
#define MAX_DEVICES 8192

MAP(weir_firewall, ARRAY, __u32, struct weir_firewall, 1);

/*
 * Set before loading. A kernel in lockdown refuses any program that could read its memory. When
 * this is false, the verifier sees that those reads are dead code.
 */
const volatile bool kernel_is_readable;

/* Reads up to eight bytes of a kernel structure. A failure gives all ones, and counts as a hook. */
static __always_inline __u64 read_member(__u64 base, const struct weir_member_span *span)
{
	__u64 value = 0;

	if (!kernel_is_readable)
		return ~0ULL;
	if (!span->size)
		return 0;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the helper checks the address */
	if (bpf_probe_read_kernel(&value, sizeof(value), (void *)(base + span->offset)))
		return ~0ULL;
	return span->size < sizeof(value) ? value & ((1ULL << span->size * 8) - 1) : value;
}

/* In every family, prerouting and input are the first two hooks. */
static __always_inline __u64 read_inward_hooks(__u64 net, const struct weir_member_span *hooks)
{
	return read_member(net, hooks) + read_member(net + sizeof(__u64), hooks);
}

struct device_walk {
	const struct weir_hook_places *places;
	__u64 head, at, hooks;
};

static long visit_device(__u32 turn __attribute__((unused)), struct device_walk *walk)
{
	const struct weir_member_span next = { 0, sizeof(__u64) };

	walk->at = read_member(walk->at, &next);
	if (walk->at == walk->head || walk->at == ~0ULL)
		return 1;
	walk->hooks += read_member(walk->at - walk->places->link.offset, &walk->places->ingress);
	return 0;
}

/* Looks at all devices, since a request may pass a bond, a bridge and a VLAN on its way in. */
static __always_inline __u64 read_ingress_hooks(const struct weir_firewall *firewall)
{
	const __u64 head = firewall->net + firewall->places.devices.offset;
	struct device_walk walk = { &firewall->places, head, head, 0 };

	bpf_loop(MAX_DEVICES, visit_device, &walk, 0);
	return walk.at == head ? walk.hooks : ~0ULL;
}

/* Updates weir_firewall. CPUs that race here agree, and at worst end the leases once too often. */
__global int look_for_firewall(__u64 now)
{
	struct weir_firewall *firewall = lookup(&weir_firewall, 0);
	__u64 hooks, digest;

	if (!firewall)
		return 0;
	if (!kernel_is_readable)
		firewall->unreadable = true;
	hooks = firewall->unreadable;
	digest = 0;
	if (firewall->net && !firewall->unreadable) {
		hooks += read_inward_hooks(firewall->net, &firewall->places.ipv4) +
			 read_inward_hooks(firewall->net, &firewall->places.ipv6) +
			 read_inward_hooks(firewall->net, &firewall->places.bridge) +
			 read_ingress_hooks(firewall);
		digest = hooks + read_member(firewall->net, &firewall->places.commits);
	}
	if (digest != firewall->digest)
		firewall->changed_ns = now;
	firewall->digest = digest;
	firewall->present = hooks != 0;
	firewall->look_at_ns = now + LOOK_INTERVAL_NS;
	return 0;
}

/* The firewall as it was last seen, or NULL if the host had none. */
static __always_inline const struct weir_firewall *known_firewall(void)
{
	const struct weir_firewall *firewall = lookup(&weir_firewall, 0);

	return firewall && firewall->present ? firewall : NULL;
}

/* The same, after a new look if the last is LOOK_INTERVAL_NS old. */
static __always_inline const struct weir_firewall *find_firewall(__u64 now)
{
	const struct weir_firewall *firewall = lookup(&weir_firewall, 0);

	if (firewall && now >= firewall->look_at_ns)
		look_for_firewall(now);
	return firewall && firewall->present ? firewall : NULL;
}

/*
 * Finds the caller's struct net. The caller must be in the box's namespace, with places filled in.
 */
static __always_inline void locate_namespace(void)
{
	struct weir_firewall *firewall = lookup(&weir_firewall, 0);
	__u64 net;

	if (!firewall)
		return;
	net = read_member(read_member(bpf_get_current_task(), &firewall->places.nsproxy),
			  &firewall->places.net);
	firewall->unreadable = !net || net == ~0ULL;
	firewall->net = firewall->unreadable ? 0 : net;
	look_for_firewall(bpf_ktime_get_ns());
}
