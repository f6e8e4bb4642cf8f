/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Taking a queue out of use when ICMP says that a request did not reach it. */
#ifndef WEIR_BPF_UNREACHABLE_H
#define WEIR_BPF_UNREACHABLE_H

#include "requests.h"

#define ICMP_CLOSED_PORT   3
#define ICMPV6_CLOSED_PORT 4

/* code is that of a "destination unreachable" which quotes a request to the queue. */
__global int note_unreachable(__u32 queue, __u32 code, bool ipv6)
{
	struct weir_load *load = lookup(&weir_loads, queue);
	struct weir_outlook *outlook = outlook_of(queue);
	__u64 now = bpf_ktime_get_ns();

	if (!load || !outlook)
		return 0;
	bpf_spin_lock(&load->lock);
	/* Any other error comes from the way there, and the server may still hold earlier requests.
	 */
	if (code == (ipv6 ? ICMPV6_CLOSED_PORT : ICMP_CLOSED_PORT))
		weir_note_refusal(outlook, &load->ledger, now);
	else
		weir_note_trouble(outlook, WEIR_TROUBLE_SILENT, now);
	bpf_spin_unlock(&load->lock);
	return 0;
}

#endif
