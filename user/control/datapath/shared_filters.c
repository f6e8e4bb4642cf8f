// SPDX-License-Identifier: MIT
#include "control/datapath/shared_filters.h"

#include "control/datapath/listeners.h"
#include "control/datapath/programs.h"
#include "control/datapath/tc.h"
#include "control/sys/iface.h"

#define PORT_BITS  0xffffU
#define TEMPORARY  (1U << 16)
#define OWNS_QDISC (1U << 17)
#define TAG_BITS   (~(PORT_BITS | TEMPORARY | OWNS_QDISC))
#define TAG	   (WEIR_MAGIC << 16 & TAG_BITS)

static struct filter filter_with(__u32 handle)
{
	return (struct filter){ "weir_batch", BPF_TC_INGRESS, handle };
}

__u32 shared_filter_handle(const struct state *state, __u32 ifindex, unsigned int port)
{
	__u32 owns = tcx_is_available() || tc_has_qdisc(ifindex) ? 0 : OWNS_QDISC;
	struct tc_entry entries[TC_MAX_ENTRIES];
	int count = tc_list(ifindex, BPF_TC_INGRESS, entries);

	for (int i = 0; i < count; i++)
		if ((entries[i].handle & TAG_BITS) == TAG)
			owns |= entries[i].handle & OWNS_QDISC;
	return TAG | owns | (state->settings.temporary ? TEMPORARY : 0) | port;
}

bool shared_filter_is_own(const struct state *state, __u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);
	scoped_fd program = programs_open_batch(state);

	return program >= 0 && tc_find(state, ifindex, &filter) == programs_id(program);
}

int shared_filter_add(const struct state *state, __u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);
	scoped_fd program = programs_open_batch(state);

	if (program < 0)
		return program;
	tc_announce(program);
	return shared_filter_is_own(state, ifindex, handle) ?
		       0 :
		       tc_attach(state, ifindex, &filter, program);
}

static void remove_from_clsact(__u32 ifindex, const struct filter *filter)
{
	tc_detach_from_clsact(ifindex, filter);
	if (filter->handle & OWNS_QDISC)
		tc_remove_empty_qdisc(ifindex);
}

void shared_filter_remove(const struct state *state, __u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);

	tcx_detach(state, ifindex, &filter);
	remove_from_clsact(ifindex, &filter);
}

static void sweep_interface(const struct iface *iface, void *context)
{
	struct tc_entry entries[TC_MAX_ENTRIES];
	int count = tc_list(iface->index, BPF_TC_INGRESS, entries);

	(void)context;
	for (int i = 0; i < count; i++) {
		const struct filter filter = filter_with(entries[i].handle);
		const struct weir_endpoint any = { addr_from_bytes(AF_INET, &in6addr_any),
						   filter.handle & PORT_BITS };

		if ((filter.handle & (TAG_BITS | TEMPORARY)) == (TAG | TEMPORARY) &&
		    !listeners_has_socket(&any))
			remove_from_clsact(iface->index, &filter);
	}
}

int shared_filters_sweep(void)
{
	return iface_each(sweep_interface, NULL);
}
