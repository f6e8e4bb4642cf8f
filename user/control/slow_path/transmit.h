/* SPDX-License-Identifier: MIT */
/*
 * Sending a datagram along a path just as the XDP program would: with no route, socket or firewall
 * involved, so that the slow path reaches whatever the fast one does. The program weir_transmit
 * puts each frame on its interface, which unlike a raw socket takes no further capability.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "layout/box.h"

#define NO_UDP_CHECK_GIVEN (-1)

struct outgoing {
	const struct weir_path *path;
	__u32 mtu;
	const struct weir_path *proxy_for; /* unless NULL, a PROXY header names this client */
	const void *payload;
	size_t length;
	bool inward;   /* it is to come in by the path's interface, for a queue of this host */
	__u16 cpu;     /* of that queue */
	int udp_check; /* as it is on the wire, or NO_UDP_CHECK_GIVEN */
};

/* In fragments if need be. Returns false if it is more than IP can carry, or could not be sent. */
bool transmit(int program, const struct outgoing *datagram);

/* Whether a datagram between the path's two addresses is undamaged. It starts with its header. */
bool udp_is_intact(const struct weir_path *path, const void *datagram, size_t length);
