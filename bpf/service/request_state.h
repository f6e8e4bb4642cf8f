/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The working state of the request or reply that a CPU is handling. */
#pragma once

#include "proto/dns_records.h"

#define ANY_PORT 0xffffffff
/* Of a reply that has nothing to compare. */
#define ANY_CHECK 0

/* One request or reply on its way through. It is too large for the stack, so each CPU has one. */
struct weir_errand {
	struct weir_request request;
	struct weir_path path;
	struct weir_cost cost;
	struct dns_question question;
	struct dns_walk walk;
	__u64 now;
	__u32 service;
	__u32 queue;
	__u32 client_entry; /* in its service's map of clients */
	/* What choosing its ticket needs. */
	__u64 timeout_ns;
	__u64 random;
	__u32 unguessable;
	__u32 id_bits;
	__u32 port; /* that it must be sent from, among the service's; or ANY_PORT */
	__u32 round_trip_ns;
	/* Of a reply. */
	__u64 took_ns;
	__u32 unserved; /* the server handed the request back, or declined it */
	__u32 failed;	/* the server said that it could not serve it */
	__u32 check;	/* what its request's must be */
	__u32 first;
	__u32 backlogged; /* its request was there when the one before it ended */
};

/* The second is for a resumed request, which XDP can interrupt on Linux 6.1. */
MAP(weir_errands, PERCPU_ARRAY, __u32, struct weir_errand, 2);
MAP(weir_loads, ARRAY, __u32, struct weir_load, WEIR_MAX_QUEUES);
