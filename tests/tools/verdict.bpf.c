// SPDX-License-Identifier: MIT
/* Somebody else's TC program. It counts packets and accepts them, so that no later one runs. */
#include <linux/bpf.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
	__uint(max_entries, 1);
} accepted SEC(".maps");

SEC("tc")
int accept_all(struct __sk_buff *skb)
{
	__u32 zero = 0;
	__u64 *count = bpf_map_lookup_elem(&accepted, &zero);

	(void)skb;
	if (count)
		__sync_fetch_and_add(count, 1);
	return TC_ACT_OK;
}
