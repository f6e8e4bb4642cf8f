/* SPDX-License-Identifier: MIT */
/*
 * A communicator's way to its standby, once its box is lost. Every rank sets out within seconds,
 * whether or not it is in a call, so the others wait for it only as long as for a silent rank: a
 * lease. failover.h says what becomes of the call in flight.
 */
#pragma once

#include "common/error.h"
#include "lib/base/transport.h"

struct standby {
	atomic_bool needed; /* the box has been lost */
	uint64_t lost_ns;
	char why[ERROR_LEN / 2];
};

/* What a rank that goes there has in hand. */
struct standby_errand {
	struct options options;	    /* as standby_turn_to() has left them */
	const struct session *lost; /* at the first box */
	uint64_t called_ns;	    /* since when a caller has been waiting; 0 if none is */
	bool has_result;	    /* that caller's call lacks only its confirmation */
};

/* Notes last_error() as the cause, and points the options at the standby. */
void standby_turn_to(struct standby *standby, struct options *options);
/* One try at joining there. */
int standby_join(const struct standby *standby, struct standby_errand *errand,
		 struct transport **transport);
/* How much longer the other ranks are worth waiting for. */
unsigned int standby_patience_ms(const struct standby *standby,
				 const struct standby_errand *errand);
