/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps that both jobs share, and counting. */
#ifndef WEIR_BPF_INSTANCE_H
#define WEIR_BPF_INSTANCE_H

#include "base.h"

MAP(weir_config, ARRAY, __u32, struct weir_config, 1);
MAP(weir_counters, PERCPU_ARRAY, __u32, struct weir_counters, 1);
MAP(weir_listeners, HASH, struct weir_endpoint, struct weir_listener, WEIR_MAX_LISTENERS);
MAP(weir_ports, HASH, __u32, struct weir_port, WEIR_MAX_PORTS);

static __always_inline void count_at(size_t offset)
{
	void *counters = lookup(&weir_counters, 0);

	if (counters)
		*(__u64 *)(counters + offset) += 1;
}

#define COUNT(event) count_at(offsetof(struct weir_counters, packets.event))
#define DROP(reason) (count_at(offsetof(struct weir_counters, drops.reason)), XDP_DROP)

static __always_inline int pass(void)
{
	COUNT(passed);
	return XDP_PASS;
}

#endif
