/* SPDX-License-Identifier: MIT */
/*
 * What a host can do at a box without taking a seat: ask whether it could join a job, probe the
 * path, and say why it will not come.
 */
#pragma once

#include "common/facts.h"
#include "lib/base/options.h"
#include "lib/udp/probe.h"

struct inquiry {
	struct weir_join request;
	struct weir_join answer; /* the controller's last; its answer is 0 if there was none */
	int network_errno;	 /* what ICMP or a firewall reported meanwhile, or 0 */
	bool echoed;		 /* by the XDP program, at any size */
	struct probe probe;
	struct facts *facts; /* if set, it gets those that come with the answer */
};

/* key may be NULL, and the controller is then asked no further than its challenge. */
void inquire(struct inquiry *inquiry, struct udp_socket *udp, const char *job,
	     const struct key *key, uint64_t timeout_ns);
/*
 * Asks only the controller, with those traits and the options' job, key, launch, rank and size.
 * Returns its last answer, which is all zeros if there was none.
 */
struct weir_join inquiry_tell(const struct weir_endpoint *box, const struct options *options,
			      __u8 traits, uint64_t timeout_ns);
/* Gets the box's side of a measurement, with the options' job and key. */
int inquiry_get_facts(const struct weir_endpoint *box, const struct options *options,
		      uint64_t timeout_ns, struct facts *facts);
/* Whether a controller answers there that has the job, or a tenant that may make it. */
bool inquiry_finds_job(const struct weir_endpoint *box, const char *job, uint64_t timeout_ns);

static inline bool inquiry_has_found_job(const struct weir_join *answer)
{
	return answer->answer && answer->answer != WEIR_ANSWER_NO_JOB;
}
