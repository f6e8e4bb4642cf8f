/* SPDX-License-Identifier: MIT */
/* Asking a box whether this host could join a job, and probing the path, without taking a seat. */
#pragma once

#include "common/auth.h"
#include "lib/udp/probe.h"

struct inquiry {
	struct weir_join request;
	struct weir_join answer; /* the controller's last; its answer is 0 if there was none */
	int network_errno;	 /* what ICMP or a firewall reported meanwhile, or 0 */
	bool echoed;		 /* by the XDP program, at any size */
	struct probe probe;
};

/* key may be NULL, and the controller is then asked no further than its challenge. */
void inquire(struct inquiry *inquiry, struct udp_socket *udp, const char *job,
	     const struct key *key, uint64_t timeout_ns);
/* Whether a controller answers there that has the job, or a tenant that may make it. */
bool inquiry_finds_job(const struct weir_endpoint *box, const char *job, uint64_t timeout_ns);
