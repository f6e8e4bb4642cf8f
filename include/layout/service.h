/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Services, their queues, and the plans that say which queues serve which types. */
#ifndef WEIR_LAYOUT_SERVICE_H
#define WEIR_LAYOUT_SERVICE_H

#include "join.h"
#include "layout/box.h"

#define WEIR_MAX_SERVICES 64
#define WEIR_MAX_QUEUES	  1024
#define WEIR_MAX_GROUPS	  16
#define WEIR_MAX_TYPES	  256

enum weir_protocol {
	WEIR_PROTOCOL_NONE, /* the entry is unused */
	WEIR_PROTOCOL_MEMCACHED,
	WEIR_PROTOCOL_RAW,
	WEIR_PROTOCOL_DNS,
	WEIR_PROTOCOL_WEIR,
};

enum weir_policy {
	WEIR_POLICY_AUTO,
	WEIR_POLICY_HASH,
	WEIR_POLICY_JSQ2,
	WEIR_POLICY_PALLAS,
	WEIR_POLICIES
};

#define WEIR_MAX_FIELD_END 1024
#define WEIR_MAX_FIELD_LEN 8

/* A big-endian number in a UDP payload. */
struct weir_field {
	__u16 offset;
	__u16 length;
};

/* How a server on another host learns who its client is. */
enum weir_client_address {
	WEIR_CLIENT_HIDDEN, /* it does not: requests come from the box */
	WEIR_CLIENT_SOURCE, /* requests keep their source; replies must route through the box */
	WEIR_CLIENT_PROXY,  /* requests start with a PROXY version 2 header */
	WEIR_CLIENT_ADDRESSES
};

/* An IPv4 prefix counts the 96 bits before a mapped address. */
struct weir_subnet {
	struct weir_addr addr;
	__u32 length;
};

#define WEIR_MAX_SUBNETS 32

struct weir_subnets {
	__u32 count;
	struct weir_subnet at[WEIR_MAX_SUBNETS];
};

/*
 * A raw type of more than one byte is its own index below WEIR_FIRST_WIDE_TYPE. A larger value has
 * an index once a group names it or the controller has met it, and otherwise is WEIR_OTHER_TYPE.
 */
#define WEIR_FIRST_WIDE_TYPE 192
#define WEIR_OTHER_TYPE	     255
#define WEIR_MAX_WIDE_TYPES  (WEIR_OTHER_TYPE - WEIR_FIRST_WIDE_TYPE)

struct weir_service {
	char name[WEIR_NAME_LEN];
	enum weir_protocol protocol;
	enum weir_policy policy;
	struct weir_endpoint listen;
	struct weir_field type_at;
	struct weir_field id_at;
	struct weir_field reply_id_at;
	__u32 replicated;
	__u32 shared; /* other boxes have the listen address too, or in turn */
	enum weir_client_address client_address;
	__u32 requests; /* how many may be unanswered on a queue; 0: the protocol's default */
	/* While requests are in flight, none of the fields above may change except replicated. */
	__u32 address_absent; /* the listen address has left this host */
	__u32 plan;	      /* which of its two plans is in force */
	__u32 generation;     /* counts the changes */
	__u32 timeout_ms;     /* how long a reply is waited for; 0: the protocol's default */
	__u8 idempotent[WEIR_MAX_TYPES]; /* the types that may be cloned */
	__u8 writes[WEIR_MAX_TYPES];	 /* the raw types that change what the server holds */
	__u64 wide_writes[WEIR_MAX_WIDE_TYPES]; /* the values of the wide ones among them; then 0 */
	struct weir_subnets allow;		/* as the user gave them */
	__u32 replica_term; /* changes with the first replica; cas tokens carry it. 0: none yet */
	__u64 flush_at_ns;  /* when the replicas' delayed flush_all is due; 0: none is */

	/* The control code derives the rest. */
	__u64 secret[2];	     /* keys the choice of tickets and the masks of DNS cookies */
	__u32 hides_clients;	     /* its servers see the box's address, and not the clients' */
	__u32 keeps_order;	     /* it has writes, and so a map of clients */
	__u32 copies_writes;	     /* it has replicas on several servers */
	struct weir_subnets trusted; /* the DNS clients that get all that a server allows the box */
};

/* A queue's table of requests is made of pages of this many entries. */
#define WEIR_TABLE_BITS	  12
#define WEIR_TABLE_SIZE	  (1 << WEIR_TABLE_BITS)
#define WEIR_MAX_REQUESTS 65536

/* A recursive resolver tries other servers for ten seconds or more before it gives up. */
#define WEIR_DEFAULT_TIMEOUT_MS 2000
#define WEIR_DNS_TIMEOUT_MS	15000
#define WEIR_DNS_REQUESTS	16384

static inline __attribute__((always_inline)) __u64
weir_timeout_ns(const struct weir_service *service)
{
	__u32 usual = service->protocol == WEIR_PROTOCOL_DNS ? WEIR_DNS_TIMEOUT_MS :
							       WEIR_DEFAULT_TIMEOUT_MS;

	return 1000000ULL * (service->timeout_ms ?: usual);
}

static inline __attribute__((always_inline)) __u32
weir_table_pages(const struct weir_service *service)
{
	__u32 usual = service->protocol == WEIR_PROTOCOL_DNS ? WEIR_DNS_REQUESTS : WEIR_TABLE_SIZE;

	return (service->requests ?: usual) / WEIR_TABLE_SIZE;
}

#define WEIR_GROUP_NAME_LEN 32
#define WEIR_DEFAULT_GROUP  0

struct weir_group {
	char name[WEIR_GROUP_NAME_LEN]; /* empty: unused */
	__u16 first;			/* its queues, in the plan's order[] */
	__u16 count;
	__u16 spare;  /* how many after those belong to costlier groups, and may be borrowed */
	__u8 tier;    /* the bit length of its costliest type's cost */
	__u8 learned; /* split off the default group by the controller, not set by hand */
};

/* What a type is expected to take on a queue of normal pace. 0: not known yet. */
struct weir_cost {
	__u32 mean_ns;
	__u32 spread_ns; /* the mean distance from that */
};

/* At service * 2 + plan: the control code fills the idle one, then switches. */
struct weir_plan {
	__u64 wide_types[WEIR_MAX_WIDE_TYPES]; /* 0: free */
	struct weir_cost costs[WEIR_MAX_TYPES];
	__u32 round_trip_ns;	      /* to a queue and back, with no work done */
	__u8 one_way[WEIR_MAX_TYPES]; /* never answered so far, so not counted as outstanding */
	__u8 type_group[WEIR_MAX_TYPES];
	__u8 queue_group[WEIR_MAX_QUEUES];
	struct weir_group groups[WEIR_MAX_GROUPS];
	__u32 count;
	__u16 order[WEIR_MAX_QUEUES]; /* the queues in use, group by group */
};

enum weir_queue_state {
	WEIR_QUEUE_UNUSED,
	WEIR_QUEUE_ACTIVE,
	WEIR_QUEUE_DRAINED,
};

enum weir_queue_kind {
	WEIR_QUEUE_REMOTE,
	WEIR_QUEUE_RECEIVE,   /* of an offloaded NIC: path.peer.port numbers it */
	WEIR_QUEUE_LOCAL,     /* a socket of this host, with a port of its own */
	WEIR_QUEUE_REUSEPORT, /* one of this host's sockets that share a port */
};

#define weir_is_local(kind) ((kind) >= WEIR_QUEUE_LOCAL)
#define WEIR_ANY_CPU	    0xffffffff

struct weir_queue {
	enum weir_queue_state state;
	enum weir_queue_kind kind;
	__u32 service;
	__u32 server;	       /* the same for queues that share one server's data */
	__u32 cpu;	       /* of a local queue */
	__u16 socket, sockets; /* which one it is, of how many that share its port */
	__u16 stale; /* its server may have missed a replicated write, so it gets no requests */
	__u16 first; /* its server is the replica that decides each write */
	struct weir_path path; /* only a remote queue has more than a peer */
};

/*
 * A key of weir_locals. With a CPU it gives an index of weir_sockets; with WEIR_ANY_CPU, a service.
 */
struct weir_local_key {
	struct weir_endpoint endpoint;
	__u32 cpu;
};

#define WEIR_MAX_LOCAL_KEYS (2 * WEIR_MAX_QUEUES)

struct weir_queue_key {
	struct weir_endpoint peer;
	__u32 service;
};

/* Each group's round-robin position, per CPU. */
struct weir_turns {
	__u32 next[WEIR_MAX_GROUPS];
};

#endif
