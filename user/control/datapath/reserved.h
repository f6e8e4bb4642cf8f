/* SPDX-License-Identifier: MIT */
/*
 * Keeping Linux from giving Weir's ports to sockets that ask for any port. The XDP program takes
 * what comes to them, so such a socket, as for the box's own lookups, would lose its replies.
 *
 * They are added to net.ipv4.ip_local_reserved_ports, which holds for IPv6 too. The map
 * weir_reserved tells them from the administrator's own, so that only they are taken out again.
 */
#pragma once

#include "control/state/state.h"

/* Reserves the listeners' ports and those that services send from, and gives back any other. */
int reserved_sync(const struct state *state);
/*
 * The same for the controller. Where the list cannot be changed, as in a container, it keeps a
 * socket on each port that a service sends from and that Linux might hand out.
 */
int reserved_keep(const struct state *state);
/* Takes all of Weir's ports out of the list. */
int reserved_release(const struct state *state);
