/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What replies have shown of each queue's work and health, and of each type's cost. */
#ifndef WEIR_LAYOUT_MEASURES_H
#define WEIR_LAYOUT_MEASURES_H

#include "layout/service.h"

/* What ICMP or a probe has shown to be wrong with a queue. */
enum weir_trouble_kind {
	WEIR_TROUBLE_NONE,
	WEIR_TROUBLE_SILENT,
	WEIR_TROUBLE_REFUSING,
	WEIR_TROUBLE_FAILING,
};

/*
 * All that a pick reads of a queue, in one cache line, since a pick looks at many. The controller
 * cannot take the queue's lock, so it writes single fields through a mapping, and never the whole.
 */
struct weir_outlook {
	__u64 free_at_ns;   /* a request sent from then on is not expected to wait */
	__u64 reply_due_ns; /* its next reply should have left by then */
	__u32 doubt_ns;	    /* how much later that might turn out to be */
	__u16 outstanding;
	__u8 slowness; /* its extra time over a normal queue's, in sixteenths */
	__u8 strikes;  /* how often in a row it was tried again after falling silent */

	/* These two expire unless renewed, so a controller that dies keeps no queue out of use. */
	__u64 out_until_ns;    /* ICMP or probes keep requests away until then */
	__u64 probed_until_ns; /* until then probes test it, so that no client's request has to */
	__u64 probe_answered_ns;

	__u32 successes;     /* counts its replies that were not failures */
	__u16 failure_share; /* of its latest replies, out of WEIR_WHOLE_SHARE */
	__u8 failures;	     /* in a row */
	__u8 trials;	     /* requests that it has had since it was passed over for those */
	__u8 trouble;	     /* enum weir_trouble_kind */
	__u8 refusing;	     /* ICMP said that nothing listens, and it has not been picked since */
	__u8 may_recurse;    /* a DNS server: it may wait on others for one answer, and serve on */
	__u8 reserved[5];
};

#define WEIR_WHOLE_SHARE 0x8000

/* The outlooks of all services' queues, as one map value, so that a pick needs one lookup. */
struct weir_board {
	struct weir_outlook queues[WEIR_MAX_QUEUES];
};

/* Running totals over a queue's requests. Two of them, subtracted, give what lies between. */
struct weir_totals {
	__u32 requests;
	__u32 work_ns;
	__u32 doubt_ns;
};

/* The totals from which a queue's outlook is computed. */
struct weir_ledger {
	struct weir_totals sent, done;
	__u32 took_ns, expected_ns; /* moving averages, whose ratio is its pace */
	__u32 last_work_ns;
	__u32 samples;	   /* in those averages, until there are enough */
	__u64 patience_ns; /* the most that any one request since it was last idle may take */
	__u64 last_sent_ns;
	__u64 last_reply_ns;
	__u64 failures;
};

/* Running totals, from which the controller learns. */
struct weir_type_totals {
	__u64 requests;
	__u64 surprises; /* replies to a type that was taken to be one-way */
	__u64 samples;
	__u64 took_ns;
	__u64 spread_ns;
	/* Requests that had their queue to themselves, and those whose service time is exact. The
	 * first's latency less the second's time is the round trip. */
	__u64 lone_samples;
	__u64 lone_latency_ns;
	__u64 sure_samples;
	__u64 sure_took_ns;
};

struct weir_service_totals {
	struct weir_type_totals types[WEIR_MAX_TYPES];
	__u64 stranger; /* the value of the last wide raw type that had no index */
};

/* Bin 4n + i starts at (4 + i) * 2^n * 256 ns. */
#define WEIR_LATENCY_BINS 96

/* At service * WEIR_MAX_TYPES + type: from a request's leaving the box to its first reply. */
struct weir_latencies {
	__u64 bins[WEIR_LATENCY_BINS];
	__u64 sum_ns;
};

#endif
