// SPDX-License-Identifier: MIT
#include "control/datapath/shared_filters.h"

#include <bpf/bpf.h>

#include "control/datapath/listeners.h"
#include "control/datapath/programs.h"
#include "control/datapath/tc.h"
#include "control/sys/iface.h"

#define PORT_BITS  0xffffU
#define TEMPORARY  (1U << 16)
#define OWNS_QDISC (1U << 17)
#define TAG_BITS   (~(PORT_BITS | TEMPORARY | OWNS_QDISC))
#define TAG	   (WEIR_MAGIC << 16 & TAG_BITS)

#define MAX_FILTERS 256

static struct filter filter_with(__u32 handle)
{
	return (struct filter){ "program", BPF_TC_INGRESS, handle };
}

__u32 shared_filter_handle(const struct state *state, __u32 ifindex, unsigned int port)
{
	__u32 handles[MAX_FILTERS], owns = tc_has_qdisc(ifindex) ? 0 : OWNS_QDISC;
	int count = tc_list_handles(ifindex, handles, MAX_FILTERS);

	for (int i = 0; i < count; i++)
		if ((handles[i] & TAG_BITS) == TAG)
			owns |= handles[i] & OWNS_QDISC;
	return TAG | owns | (state->settings.temporary ? TEMPORARY : 0) | port;
}

bool shared_filter_is_own(const struct state *state, __u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);
	scoped_fd program = programs_open_batch(state);
	struct bpf_prog_info info = { 0 };

	return program >= 0 && !bpf_obj_get_info_by_fd(program, &info, &(__u32){ sizeof(info) }) &&
	       tc_find(ifindex, &filter) == info.id;
}

int shared_filter_add(const struct state *state, __u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);
	scoped_fd program = programs_open_batch(state);

	if (program < 0)
		return program;
	return shared_filter_is_own(state, ifindex, handle) ? 0 :
							      tc_attach(ifindex, &filter, program);
}

void shared_filter_remove(__u32 ifindex, __u32 handle)
{
	const struct filter filter = filter_with(handle);

	tc_detach(ifindex, &filter);
	if (handle & OWNS_QDISC)
		tc_remove_empty_qdisc(ifindex);
}

static void sweep_interface(const struct iface *iface, void *context)
{
	__u32 handles[MAX_FILTERS];
	int count = tc_list_handles(iface->index, handles, MAX_FILTERS);

	(void)context;
	for (int i = 0; i < count; i++) {
		const struct weir_endpoint any = { addr_from_bytes(AF_INET, &in6addr_any),
						   handles[i] & PORT_BITS };

		if ((handles[i] & (TAG_BITS | TEMPORARY)) == (TAG | TEMPORARY) &&
		    !listeners_has_socket(&any))
			shared_filter_remove(iface->index, handles[i]);
	}
}

int shared_filters_sweep(void)
{
	return iface_each(sweep_interface, NULL);
}
