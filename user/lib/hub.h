/* SPDX-License-Identifier: MIT */
/*
 * A thread of the leader's that is a box to the ranks of its host. It combines their packets as the
 * kernel would, so the bits are the same, and is the host's one member of the job.
 */
#ifndef WEIR_LIB_HUB_H
#define WEIR_LIB_HUB_H

#include "lib/party.h"
#include "lib/transport.h"

/* It shows that it is running at least this often in a timeout. */
#define HUB_BEATS 4

struct hub;

/*
 * Welcomes the party's guests, and gives the leader's own welcome. If it succeeds, it takes the
 * network and the party.
 */
int hub_start(struct hub **started, struct transport *network, struct party *party,
	      struct welcome *welcome);
/* For after the leader has closed its socket. hub may be NULL. */
void hub_stop(struct hub *hub);

#endif
