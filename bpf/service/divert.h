/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Diverting a request to the slow path. XDP passes it unchanged to the kernel, which applies the
 * firewall and reassembles fragments. weir_receive gives what gets through to the controller's
 * socket, and the controller brings it back by ../resume.h. That earns the client a firewall lease,
 * under which its next requests skip the kernel.
 */
#pragma once

#include "net/firewall.h"
#include "net/mtu.h"
#include "service/steer.h"

MAP(weir_leases, LRU_HASH, struct weir_flow, struct weir_flow_lease, WEIR_MAX_FLOWS);
/*
 * The interface and MAC addresses of each diverted client, which a socket does not report. They are
 * kept apart from the leases, so that a flood that the firewall drops evicts no lease.
 */
MAP(weir_arrivals, LRU_HASH, struct weir_flow, struct weir_path, WEIR_MAX_FLOWS);

/* A function of its own, so that the verifier follows its branches once and not for each subnet. */
__global int is_in_subnet(const struct weir_subnet *subnet, const struct weir_addr *addr)
{
	__u32 difference = 0;

	if (!subnet || !addr)
		return false;
#pragma unroll
	for (__u32 i = 0; i < 4; i++) {
		__u32 bits = subnet->length > 32 * i ? subnet->length - 32 * i : 0;
		__u32 mask = bits < 32 ? ~(~0U >> bits) : ~0U;

		difference |= bpf_ntohl(addr_words(&subnet->addr)[i] ^ addr_words(addr)[i]) & mask;
	}
	return !difference;
}

__global int subnets_contain(const struct weir_subnets *subnets, const struct weir_addr *addr)
{
	if (!subnets)
		return false;
	for (__u32 i = 0; i < WEIR_MAX_SUBNETS && i < subnets->count; i++)
		if (is_in_subnet(&subnets->at[i], addr))
			return true;
	return false;
}

/*
 * For a request that reached the controller's socket some time after since_ns. If the firewall's
 * rules have just changed, the request may have passed the old ones, and then earns no lease.
 */
static __always_inline void give_lease(const struct weir_flow *flow, const struct weir_path *back,
				       __u64 since_ns)
{
	const struct weir_flow_lease lease = { bpf_ktime_get_ns(), back->ifindex, back->vlan,
					       false };
	const struct weir_firewall *firewall = find_firewall(lease.granted_ns);

	if (firewall && (since_ns > firewall->changed_ns ||
			 lease.granted_ns > firewall->changed_ns + WEIR_FLOW_LEASE_NS))
		bpf_map_update_elem(&weir_leases, flow, &lease, BPF_ANY);
}

/* Whether the client may skip the firewall. Halfway through a lease, one request renews it. */
__global int holds_lease(const struct frame *frame, __u64 changed_ns, __u64 now)
{
	struct weir_flow_lease *lease;
	struct weir_flow flow;

	if (!frame)
		return false;
	flow = (struct weir_flow){ frame->back.peer, frame->service };
	lease = bpf_map_lookup_elem(&weir_leases, &flow);
	if (!lease || now >= lease->granted_ns + WEIR_FLOW_LEASE_NS ||
	    lease->granted_ns < changed_ns || lease->ifindex != frame->back.ifindex ||
	    lease->vlan != frame->back.vlan)
		return false;
	if (now < lease->granted_ns + WEIR_FLOW_LEASE_NS / 2 || lease->renewing ||
	    !has_controller())
		return true;
	lease->renewing = true;
	return false;
}

/* Any queue that is in use, or NULL. A service's queues are either all local or all remote. */
static __always_inline const struct weir_queue *first_queue(const struct weir_service *service,
							    __u32 index)
{
	const struct weir_plan *plan = plan_of(service, index);

	return plan && plan->count ? lookup(&weir_queues, plan->order[0]) : NULL;
}

/* Requests for local queues meet the firewall anyway, on their way to the server's sockets. */
static __always_inline bool has_local_queues(const struct weir_service *service, __u32 index)
{
	const struct weir_queue *queue = first_queue(service, index);

	return queue && weir_is_local(queue->kind);
}

/*
 * The controller could fragment such a request after it is scheduled, but the client's next request
 * would then overtake it. So it is diverted first.
 */
static __always_inline bool is_too_big_for_server(struct xdp_md *ctx, const struct frame *frame,
						  const struct weir_service *service)
{
	const __u32 length = ip_length(&frame->shape);
	const struct weir_queue *queue =
		length > WEIR_LEAST_IPV4_MTU ? first_queue(service, frame->service) : NULL;

	return queue && length > path_mtu(ctx, &queue->path, length);
}

__global int lacks_fast_path(struct xdp_md *ctx, const struct frame *frame,
			     const struct weir_service *service, __u64 now)
{
	const struct weir_firewall *firewall = known_firewall();

	if (!frame || !service)
		return false;
	/* Reassembly forgets the socket chosen for a first fragment, so the controller does it. */
	if (has_local_queues(service, frame->service))
		return frame->fragment && has_controller();
	if (frame->fragment || service->client_address == WEIR_CLIENT_PROXY)
		return true;
	if (firewall && !subnets_contain(&service->allow, &frame->back.peer.addr) &&
	    !holds_lease(frame, firewall->changed_ns, now))
		return true;
	return is_too_big_for_server(ctx, frame, service) && has_controller();
}

/* Whether the request must be diverted. A small one on a host with no firewall costs no call. */
static __always_inline bool needs_slow_path(struct xdp_md *ctx, const struct frame *frame,
					    const struct weir_service *service, __u64 now)
{
	return !frame->resumed &&
	       (find_firewall(now) || frame->fragment ||
		service->client_address == WEIR_CLIENT_PROXY ||
		ip_length(&frame->shape) > WEIR_LEAST_IPV4_MTU) &&
	       lacks_fast_path(ctx, frame, service, now);
}

/*
 * Returns XDP_PASS, or XDP_DROP if no controller would take the request. The frame must be
 * unchanged. The kernel would give a request for a local queue straight to its server, so such a
 * one is only marked, for hold_back() to copy to the controller.
 */
__global int divert(struct frame *frame)
{
	const struct weir_service *service = frame ? lookup(&weir_services, frame->service) : NULL;
	struct weir_flow flow;
	struct weir_path back;

	if (!service)
		return DROP(internal);
	if (!has_controller())
		return DROP(no_controller);
	frame->held_back = has_local_queues(service, frame->service);
	if (frame->held_back)
		return XDP_PASS;
	back = frame->back;
	flow = (struct weir_flow){ back.peer, frame->service };
	if (bpf_map_update_elem(&weir_arrivals, &flow, &back, BPF_ANY))
		return DROP(slow_path_full);
	COUNT(diverted);
	return XDP_PASS;
}

static __always_inline void read_lookup(const struct bpf_sk_lookup *ctx, struct weir_path *back)
{
	back->peer.port = bpf_ntohs(ctx->remote_port);
	back->local.port = ctx->local_port;
	if (ctx->family == FAMILY_IPV4) {
		map_ipv4(&back->peer.addr, ctx->remote_ip4);
		map_ipv4(&back->local.addr, ctx->local_ip4);
		return;
	}
#pragma unroll
	for (int i = 0; i < 4; i++) {
		/* The verifier takes these only a word at a time. */
		addr_words(&back->peer.addr)[i] = ((const volatile __u32 *)ctx->remote_ip6)[i];
		addr_words(&back->local.addr)[i] = ((const volatile __u32 *)ctx->local_ip6)[i];
	}
}

/*
 * Gives diverted requests to the controller's socket. It gives no lease, since the kernel also
 * looks sockets up ahead of the firewall, as for GRO. Only reaching the controller proves entry.
 */
SEC("sk_lookup")
int weir_receive(struct bpf_sk_lookup *ctx)
{
	const struct weir_listener *listener;
	const struct weir_service *service;
	struct weir_path back = {};
	struct weir_flow flow;

	if (ctx->protocol != IPPROTO_UDP)
		return SK_PASS;
	read_lookup(ctx, &back);
	listener = find_listener(&back.local);
	if (!listener || listener->kind != WEIR_LISTENER_SERVICE)
		return SK_PASS;
	flow = (struct weir_flow){ back.peer, listener->service };
	service = lookup(&weir_services, flow.service);
	if (service && !has_local_queues(service, flow.service) &&
	    bpf_map_lookup_elem(&weir_arrivals, &flow))
		assign_socket(ctx, lookup(&weir_receiver, 0));
	return SK_PASS;
}
