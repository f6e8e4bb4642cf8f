/* SPDX-License-Identifier: MIT */
/*
 * Presents the slots of one box or several as one row. Calls open at the first box. The boxes take
 * turns along the row, and each has as many of the row's
 * slots as its share calls for. The grant in each opening's result tells the engine how long the
 * row is, and it need know no more.
 *
 * The members put what they have measured in the report at the end of a call's opening. Its result
 * gives them all the same figures, from which each works out the same row. They change to that at
 * an opening that overlaps no earlier call on any rank, so no round is ever in flight meanwhile.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/udp/meter.h"
#include "lib/udp/weights.h"
#include "lib/udp/window.h"

struct stripe_roles {
	unsigned int hosts,
		own;	  /* the first so many stripes are hosts' boxes, one of them this one's */
	bool has_standby; /* so the row's first slot is for confirmations, and never moves */
	bool has_rank_0;
};

struct row_slot {
	__u16 stripe, slot;
	uint64_t started_ns;
};

struct stripes {
	struct rounds rounds; /* first, so that its functions can cast it to the stripes */
	unsigned int count;
	struct window *windows;
	struct stripe_roles roles;
	uint64_t now; /* when results were last looked for, which is when rounds are submitted */

	struct row_slot *row;
	unsigned int row_length; /* its data slots that are in use */
	unsigned int *places;	 /* for each box's data slots, where they are in the row */
	unsigned int first_place[WEIR_MAX_STRIPES];
	unsigned int slots[WEIR_MAX_STRIPES]; /* for data, in that row */

	struct meter meter;
	struct weights weights;
	unsigned int longest_batch; /* as the latest report calls for */
	uint32_t rate;		    /* in that report */
	bool has_report;	    /* the opening in flight */
	bool is_outdated;	    /* the row is not that of the weights and the batch */
	uint64_t changes;
};

/* Free it whether or not this succeeds. */
int stripes_init(struct stripes *stripes, const struct session *sessions, unsigned int count,
		 struct stripe_roles roles, unsigned int timeout_ms);
void stripes_free(struct stripes *stripes);

/* As window_take(), for that stripe's box. */
size_t stripes_take(struct stripes *stripes, unsigned int stripe, struct iovec *packets, size_t max,
		    uint64_t now);
/* Whether anything is expected from that stripe's box. */
bool stripes_expect(const struct stripes *stripes, unsigned int stripe);
/* Takes any packet from that stripe's box. If it ends a round, fills in result and returns true. */
bool stripes_receive(struct stripes *stripes, unsigned int stripe, struct weir_hdr *packet,
		     size_t length, uint64_t now, struct result *result);
