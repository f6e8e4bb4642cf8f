/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps that both jobs share, and counting. */
#pragma once

#include "layout/replicas.h"
#include "net/base.h"

MAP(weir_config, ARRAY, __u32, struct weir_config, 1);
MAP(weir_counters, PERCPU_ARRAY, __u32, struct weir_counters, 1);
MAP(weir_listeners, HASH, struct weir_endpoint, struct weir_listener, WEIR_MAX_LISTENERS);
MAP(weir_udp_ports, ARRAY, __u32, __u64, 65536 / 64);
MAP(weir_reserved, ARRAY, __u32, struct weir_reserved, 1);
MAP(weir_ports, HASH, __u32, struct weir_port, WEIR_MAX_PORTS);
/* Maps each member of an attached bond to that bond, by their interface indexes. */
MAP(weir_bonds, HASH, __u32, __u32, WEIR_MAX_PORTS);
/* Only the controller uses it. */
MAP(weir_unfinished, ARRAY, __u32, struct weir_open_write, WEIR_MAX_OPEN_WRITES);

/* A packet for a bond is seen arriving on one of its members. */
static __always_inline __u32 attached_index(__u32 ifindex)
{
	const __u32 *bond = lookup(&weir_bonds, ifindex);

	return bond ? *bond : ifindex;
}

static __always_inline const struct weir_port *port_at(__u32 ifindex)
{
	return lookup(&weir_ports, attached_index(ifindex));
}

/* The bitmap of ports spares other traffic a hash lookup, which costs more than all the rest. */
static __always_inline struct weir_listener *find_listener(const struct weir_endpoint *endpoint)
{
	const __u64 *ports = lookup(&weir_udp_ports, endpoint->port / 64);

	if (!ports || !(*ports >> endpoint->port % 64 & 1))
		return NULL;
	return bpf_map_lookup_elem(&weir_listeners, endpoint);
}

static __always_inline void add_at(size_t offset, __u32 count)
{
	void *counters = lookup(&weir_counters, 0);

	if (counters)
		*(__u64 *)(counters + offset) += count;
}

static __always_inline void count_at(size_t offset)
{
	add_at(offset, 1);
}

#define COUNT(event) count_at(offsetof(struct weir_counters, packets.event))
#define DROP(reason) (count_at(offsetof(struct weir_counters, drops.reason)), XDP_DROP)

static __always_inline int pass(void)
{
	COUNT(passed);
	return XDP_PASS;
}
