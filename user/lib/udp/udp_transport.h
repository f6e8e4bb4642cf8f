/* SPDX-License-Identifier: MIT */
/* The transport of a member: a socket, a seat and a heartbeat at each of the job's boxes. */
#pragma once

#include "lib/base/transport.h"
#include "lib/rendezvous/host_group.h"

/* Joins for the party, which gathers while the first box waits for the job's ranks. */
int udp_transport_open(struct transport **transport, const struct options *options,
		       struct host_group *party);
