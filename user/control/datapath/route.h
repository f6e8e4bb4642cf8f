/* SPDX-License-Identifier: MIT */
/* Turning a peer's address into a path, from the kernel's routes and neighbours. */
#pragma once

#include "control/state/state.h"
#include "control/sys/iface.h"

bool route_is_local(const struct weir_addr *addr);

/*
 * Fills in the path to path->peer. The local address is kept if it is set, and otherwise chosen
 * among those that no other box shares. A failure leaves path alone. It is -EAGAIN if the next hop
 * has yet to answer ARP, and another error if no attached interface leads to the peer.
 */
int route_resolve(const struct state *state, struct weir_path *path);

/* The subnet that this host shares with the address, or else the address alone. */
struct weir_subnet route_subnet_of(const struct weir_addr *addr);

/* How far the search for a path got, so that 'weir doctor' can name what is missing. */
struct route_report {
	bool routed;
	struct weir_addr next_hop;
	char iface[IF_NAMESIZE];      /* the route's */
	char unattached[IF_NAMESIZE]; /* where Weir would have to be; or empty */
	bool silent;		      /* the next hop has been asked, and has not answered */
};

/* Fails as route_resolve() would, but sends nothing and changes nothing. */
int route_inspect(const struct state *state, const struct weir_path *path,
		  struct route_report *report);

/* Makes the kernel test now that the next hop to path->peer still has the same MAC address. */
void route_recheck(const struct weir_path *path);
