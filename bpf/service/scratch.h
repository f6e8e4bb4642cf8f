/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The scratch area, in which the steps pass on what they know of the current request or reply. */
#pragma once

#include "proto/dns_records.h"

#define ANY_PORT 0xffffffff
/* The check of a reply that repeats nothing of its request but the ticket. */
#define ANY_CHECK 0

/* It is too large for the stack, so each CPU has one in a map. */
struct weir_errand {
	struct weir_request request;
	struct weir_path path; /* to its queue */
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
	__u32 port; /* which of the service's ports it must be sent from; or ANY_PORT */
	__u32 round_trip_ns;
	/* Of a reply. */
	__u64 took_ns;
	__u32 unserved;	  /* the server handed the request back, or declined it */
	__u32 failed;	  /* the server said that it could not serve it */
	__u32 check;	  /* must equal its request's check */
	__u32 first;	  /* it is its request's first reply */
	__u32 backlogged; /* its request was already waiting when the server ended the one before */
};

/* The second is for resumed requests, since on Linux 6.1 XDP can interrupt weir_resume. */
MAP(weir_errands, PERCPU_ARRAY, __u32, struct weir_errand, 2);
