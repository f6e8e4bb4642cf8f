/* SPDX-License-Identifier: MIT */
/* NICs that run the offload program, and keeping their maps in step with the services. */
#pragma once

#include "control/state/state.h"
#include "control/sys/iface.h"
#include "offload_layout.h"

struct offload_bpf;

/* The interface must have its record in weir_ports already. */
int offload_attach(const struct state *state, const struct iface *iface);
/* One step of attaching: records a loaded object as the interface's, and pins its maps. */
int offload_record(const struct state *state, __u32 ifindex, const struct offload_bpf *object);
int offload_detach(__u32 ifindex);
/* Unpins the maps, which frees them on the NIC. */
void offload_forget(const struct state *state, __u32 ifindex);
/* Pins a NIC's maps in another state too. */
int offload_share_maps(const struct state *to, const struct state *from, __u32 ifindex);
/* The id of this instance's program on the NIC, or 0. */
__u32 offload_program(const struct state *state, __u32 ifindex);

/* Fails if every attached interface is offloaded, so that none could aggregate. */
int offload_check_jobs(const struct state *state);
/* Fails unless there are offloaded interfaces, and each has that receive queue. */
int offload_check_queue(const struct state *state, unsigned int queue);

/* Gives every offloaded interface the services whose queues are receive queues. */
int offload_sync(const struct state *state);
