/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The requests that are on their way, and what leads their replies back. */
#ifndef WEIR_LAYOUT_REQUEST_H
#define WEIR_LAYOUT_REQUEST_H

#include "layout/measures.h"

/* Beside XDP's own, the verdicts on a request that the controller resumes. */
#define WEIR_VERDICT_WAIT      16 /* for its client's earlier requests: try it again soon */
#define WEIR_VERDICT_REPLICATE 17 /* a write that the controller must copy to every replica */

/* Its lock also guards the queue's request table and its outlook. */
struct weir_load {
	struct bpf_spin_lock lock;
	__u32 next_ticket;
	struct weir_ledger ledger;
	__u64 replies;
};

/* What a queue was sent. Apart from the load, since a map that holds a lock cannot be mapped. */
struct weir_served {
	__u64 requests[WEIR_MAX_TYPES];
};

/*
 * A forwarded request gets a ticket. Its low bits replace the request's id, and the next six pick
 * the source port from the service's share of a range that Linux does not hand out to sockets.
 */
#define WEIR_TICKET_PORT_BITS  6
#define WEIR_FIRST_TICKET_PORT (65536 - (WEIR_MAX_SERVICES << WEIR_TICKET_PORT_BITS))

/* How long an entry is safe from reuse: while it waits for a reply, and after one. */
#define WEIR_REPLY_TIMEOUT_NS 2000000000ULL
#define WEIR_LINGER_NS	      2000000ULL

enum weir_request_state {
	WEIR_REQUEST_FREE,
	WEIR_REQUEST_WAITING,
	WEIR_REQUEST_SETTLED, /* answered, or expecting no answer */
};

/* Which of a cloned request's two copies. */
enum weir_copy {
	WEIR_COPY_NONE,
	WEIR_COPY_ORIGINAL,
	WEIR_COPY_CLONE,
};

struct weir_request {
	__u64 keep_until_ns;
	__u64 client_id;
	__u32 ticket;
	enum weir_request_state state;
	__u64 sent_ns;
	struct weir_totals through;
	__u32 cost_ns;	       /* as expected; 0: not known */
	__u32 original_ticket; /* of a clone: its original's entry says whose reply was first */
	__u16 original_queue;
	__u8 type;
	__u8 alone; /* its queue had nothing else to do */
	__u8 copy;
	__u8 winner;
	struct weir_path client;
};

struct weir_request_table {
	struct weir_request requests[WEIR_TABLE_SIZE];
};

/* Where a request went, by its client's own id. */
#define WEIR_MAX_PLACEMENTS 65536

struct weir_placement_key {
	struct weir_endpoint client;
	__u32 reserved;
	__u64 id;
};

struct weir_placement {
	__u64 sent_ns;
	__u32 queue;
	__u32 ticket;
};

#endif
