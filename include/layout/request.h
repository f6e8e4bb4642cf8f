/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The requests that are on their way, and what leads their replies back. */
#ifndef WEIR_LAYOUT_REQUEST_H
#define WEIR_LAYOUT_REQUEST_H

#include "layout/measures.h"

/* Beside XDP's own, the verdicts on a request that the controller resumes. */
#define WEIR_VERDICT_WAIT	  16 /* for its client's earlier requests: try it again soon */
#define WEIR_VERDICT_REPLICATE	  17 /* a write that the controller must copy to every replica */
#define WEIR_VERDICT_ASK_FIREWALL 18 /* the same, once the firewall has let its client in */

/*
 * How many requests a queue got. A map with a lock cannot be mapped, so this is not in weir_load.
 */
struct weir_served {
	__u64 requests[WEIR_MAX_TYPES];
};

/*
 * A forwarded request gets a ticket. Its low bits replace the request's id, and the next six pick
 * the source port from the service's share of a range that Linux does not hand out to sockets.
 */
#define WEIR_TICKET_PORT_BITS  6
#define WEIR_FIRST_TICKET_PORT (65536 - (WEIR_MAX_SERVICES << WEIR_TICKET_PORT_BITS))

/* A queue's changing state. Its lock also guards the queue's request table and its outlook. */
struct weir_load {
	struct bpf_spin_lock lock;
	__u32 next_ticket; /* where the search for a free entry starts */
	struct weir_ledger ledger;
	__u64 replies;
	__u64 pages; /* of its table: a power of two */
	/* When the newest request that has been answered was sent: of all, and from each port. */
	__u64 answered_ns;
	__u64 port_answered_ns[1 << WEIR_TICKET_PORT_BITS];
};

/* How long an entry is safe from reuse after a reply, since that may have more datagrams. */
#define WEIR_LINGER_NS 2000000ULL
/* A request or a reply is taken to exist for at most this many of its service's timeouts. */
#define WEIR_LIFETIME_TIMEOUTS 32

/* What is known of a request from its bytes, and what the box changed in it. */
enum weir_request_trait {
	WEIR_REQUEST_WRITES = 1,
	WEIR_REQUEST_SEVERAL = 2,      /* it has several commands, so one reply does not end it */
	WEIR_REQUEST_READS_CAS = 4,    /* it asks for a token that only one replica understands */
	WEIR_REQUEST_ORDERED = 8,      /* it is counted in its client's entry */
	WEIR_REQUEST_UNTRUSTED = 0x10, /* a DNS query that gets authoritative answers only */
	WEIR_REQUEST_WANTED_RECURSION = 0x20, /* the box cleared its RD bit */
	WEIR_REQUEST_MASKED_COOKIE = 0x40,
	WEIR_REQUEST_SIGNED = 0x80, /* its signature covers its flags, so they stay as they are */
};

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

/* An entry of a queue's table. */
struct weir_request {
	__u64 keep_until_ns; /* the entry may be reused from then on */
	__u64 client_id;     /* the id that the ticket replaced */
	__u32 ticket;
	enum weir_request_state state;
	__u64 sent_ns;
	struct weir_totals through; /* the ledger's sent, up to and including this request */
	__u32 cost_ns;		    /* as expected; 0: not known */
	__u32 original_ticket; /* of a clone: its original's entry says whose reply was first */
	__u16 original_queue;
	__u8 type;
	__u8 alone;  /* its queue had nothing else to do */
	__u8 copy;   /* enum weir_copy */
	__u8 winner; /* the copy that was answered first */
	__u8 traits; /* enum weir_request_trait */
	__u8 answered;
	__u8 has_overdue; /* the entry's struct weir_overdue is not all zeros */
	__u32 check;	  /* a digest of what a reply must repeat, beside the ticket */
	struct weir_path client;
};

/*
 * An entry's tickets differ in their high bits, the lap. These masks have a bit for each lap,
 * modulo 64, whose request was never answered. Its reply may still come, so those tickets are not
 * reused.
 */
struct weir_overdue {
	__u64 laps;
	__u64 older_laps;
	__u64 aged_ns; /* when laps last became older_laps */
};

/* One page of a queue's table. */
struct weir_request_table {
	struct weir_request requests[WEIR_TABLE_SIZE];
	struct weir_overdue overdue[WEIR_TABLE_SIZE];
};

/*
 * A hash of a client's address and port picks its entry. Clients that collide are ordered as one.
 */
#define WEIR_CLIENT_ENTRIES 65536
#define WEIR_CLIENT_LOCKS   1024

struct weir_client_lock {
	struct bpf_spin_lock lock;
};

/* A client's pending requests: those that a server may not have executed yet. */
struct weir_client {
	__u64 since_ns;	     /* when the first was sent; 0: there is none */
	__u64 sent_ns;	     /* when the last was */
	__u64 wrote_ns;	     /* when its last write was, pending or not */
	__u64 alive_ns;	     /* when the last one's queue was last seen not to be silent */
	__u64 queues;	     /* a bit for each queue, modulo 64, that they went to */
	__u64 diverted_ns;   /* when it last had a request take the slow path */
	__u32 waiting;	     /* how many are due a reply */
	__u16 diverted;	     /* how many are still on the slow path */
	__u16 queue;	     /* of the last one */
	__u8 port;	     /* of the last one, among the service's */
	__u8 spread;	     /* they did not all take that queue and port */
	__u8 unsure;	     /* one has no reply that says that it is done */
	__u8 wrote;	     /* one is a write */
	__u8 diverted_write; /* one of those on the slow path is a write */
	__u8 misses;	     /* how often the controller has found none of those left */
	__u16 write_waits;   /* the controller holds a write until the pending ones are done */
};

/* A request's queue and ticket, by its client's own id: see bpf/service/request_ids.h. */
#define WEIR_MAX_REQUEST_IDS 65536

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
