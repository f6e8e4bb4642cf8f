/* SPDX-License-Identifier: MIT */
/* The exchange by which the controller admits a worker. docs/reference/wire-format.md describes it.
 */
#ifndef WEIR_JOIN_H
#define WEIR_JOIN_H

#include "endpoint.h"
#include "wire.h"

#define WEIR_KEY_LEN	32
#define WEIR_COOKIE_LEN 16
#define WEIR_MAC_LEN	16

/* A joining worker repeats itself this often, which also shows that it is alive. */
#define WEIR_JOIN_INTERVAL_MS 50
/* The data slots that a run has on a short path. */
#define WEIR_USUAL_WINDOW 127
/* The most boxes, or trees, that one job can be striped over. The hosts' own boxes count too. */
#define WEIR_MAX_STRIPES 128
/* The most threads of a rank in one communicator. Each sends a flow, which has a run of its own. */
#define WEIR_MAX_THREADS 16
/* A rank wants a thread for so much of its link: one at 10 Gbit/s, two at 25, and eight at 100. */
#define WEIR_THREAD_MBIT 12500
/* The job of hosts that aggregate, unless the user names one. */
#define WEIR_RUN_JOB "run"
/* The port of the first box under 'weir run' if MASTER_PORT is not set, which is torchrun's. */
#define WEIR_MASTER_PORT 29500
/* Between a tenant's name and the rest of its job's. */
#define WEIR_TENANT_MARK '/'
/* A member is heard from at least this often. */
#define WEIR_HEARTBEAT_MS 500
/* Set in the name of a launch if no other launch can have that name. */
#define WEIR_LAUNCH_UNIQUE (1ULL << 63)
/* No subset has this number. A box gives it to the entry in which a further launch gathers. */
#define WEIR_NO_SUBSET (~1ULL)

enum weir_answer {
	/* Unsigned, since the worker has not proved the key. */
	WEIR_ANSWER_CHALLENGE = 1,
	WEIR_ANSWER_BAD_VERSION = 2,
	WEIR_ANSWER_NO_JOB = 3,
	WEIR_ANSWER_BAD_KEY = 4,
	WEIR_ANSWER_PING = 5, /* needs no reply: a host whose worker has died sends an ICMP error */
	/* Signed. */
	WEIR_ANSWER_ADMITTED = 16,
	WEIR_ANSWER_RUNNING = 17,
	WEIR_ANSWER_BUSY = 18,	     /* another run's ranks, in present, hold the job */
	WEIR_ANSWER_RANK_TAKEN = 19, /* by a worker that may be dead; present has it, if below 64 */
	WEIR_ANSWER_OTHER_SIZE = 20, /* size is what the ranks in present gave */
	WEIR_ANSWER_TOO_LARGE = 21,  /* size is the job's limit */
	WEIR_ANSWER_NO_PATH = 22,    /* the way back is through no attached interface */
	WEIR_ANSWER_OTHER_FAMILY = 23, /* IPv4 among IPv6 ranks, or the reverse */
	WEIR_ANSWER_UNRESOLVED =
		24,		  /* the next hop's MAC address or bridge port is not known yet */
	WEIR_ANSWER_NO_ROOM = 25, /* for another subset, or in the slot pool */
	WEIR_ANSWER_NO_SEAT = 26,
	WEIR_ANSWER_OTHER_STRIPE = 27, /* stripe and stripes are what the ranks in present gave */
	WEIR_ANSWER_NO_PARENT = 29,    /* only as upstream: it has not been reached */
	WEIR_ANSWER_CIRCLE = 30,       /* the boxes' parents lead to no root */
	WEIR_ANSWER_CROWDED = 31,      /* the slot pool is full, but other runs are making room */
	WEIR_ANSWER_OVER_QUOTA = 32,   /* the tenant has all the jobs or slots that it may */
	WEIR_ANSWER_BAD_NAME = 33,     /* for a tenant's job */
	WEIR_ANSWER_WELCOME = 34,      /* to an inquiry; size is the job's limit */
	WEIR_ANSWER_CLASH = 35,	     /* two live workers claim the ranks in present, so all fail */
	WEIR_ANSWER_DESERTED = 36,   /* only as upstream: the ranks in present gave up when busy */
	WEIR_ANSWER_RANK_GONE = 37,  /* the job's ranks in present, which a subset needs */
	WEIR_ANSWER_OTHER_FORM = 38, /* to WEIR_TRAIT_HOSTS_ADD: a rank at host waits here */
};

/* What a run's members are. */
enum weir_shape {
	WEIR_SHAPE_FLAT,  /* each is the rank that its seat's number says */
	WEIR_SHAPE_HOSTS, /* some speak for several ranks */
	WEIR_SHAPE_TREE,  /* some are boxes, or the box has a parent */
};

#define WEIR_TRAIT_BOX	   0x01
#define WEIR_TRAIT_FLOW	   0x02 /* its subset is a further flow of another run, for a thread */
#define WEIR_TRAIT_INQUIRY 0x04 /* it only asks whether it could join, and takes no seat */
/* With these an inquiry says why its host will not join. Members that wait for it are told. */
#define WEIR_TRAIT_NO_BOX      0x08 /* to a first box: this host has no box of its own */
#define WEIR_TRAIT_HOSTS_ADD   0x10 /* to a box of WEIR_ADDR: this rank waits at the first box */
#define WEIR_TRAITS_OF_ABSENCE (WEIR_TRAIT_NO_BOX | WEIR_TRAIT_HOSTS_ADD)
/* Of 'weir doctor --measure': an inquiry gets the box's facts, and a join ends no other run. */
#define WEIR_TRAIT_MEASURE 0x20

/* The ranks that a member speaks for. All three fields add up. */
struct weir_share {
	__u64 low;    /* a mask of those below 64 */
	__u64 digest; /* the sum of their hashes, which shows whether each rank is there once */
	__u64 count;
};

/* One layout serves both directions, so no stranger gets an answer larger than its request. */
struct weir_join {
	struct weir_prefix prefix;
	__u8 answer;
	__u8 rivals;  /* in answers: how many other launches are gathering */
	__u8 threads; /* the most that it can use, or 0 for one. When running, the job's */
	__u8 reserved;
	__u64 nonce; /* names one attempt by one worker */
	char job_name[WEIR_NAME_LEN];
	__u8 cookie[WEIR_COOKIE_LEN];
	__u64 subset; /* 0: the job itself; else the same for all ranks of one of its subsets */
	__u32 rank;   /* one of the share's */
	__u32 size;
	__u32 roster; /* changes with the membership; a worker echoes the last that it saw */
	/* The most that passes; 0 until probed. Admitted, the most to probe; running, the job's. */
	__u16 payload;
	__u16 window; /* the data slots that its round trip calls for. When running, the job's */
	__u16 burst;  /* how many packets can wait in its socket. When running, in any queue */

	/* In answers. A request for a subset may give the job's run, and its ranks in present. */
	__u16 job;
	__u32 epoch;
	union {
		__u64 token;	  /* both tokens are masked with a pad made from the key */
		__u64 controller; /* in a challenge: the same at all addresses of one box */
	};
	__u64 result_token;
	__u64 present; /* the ranks below 64 that have joined */
	__u32 lease_ms;
	__u16 copied_burst; /* as burst, for rounds with a route, whose results are never merged */
	__u8 seat;
	__u8 shape;
	__u32 joined; /* how many ranks have */
	__u32 run;    /* the root's epoch; until it runs, the highest from here up */
	__u32 deadline_us;
	__u16 quorum;
	__u8 upstream; /* what keeps an admitted member from running, here or above; or 0 */

	/* In requests. An admission echoes the share and its revision. */
	__u8 traits;
	struct weir_share share;
	__u32 revision; /* rises when the share changes */
	__u16 stripe, stripes;
	__u32 serial; /* rises with every request of an attempt */

	__u32 silent_ms; /* with the answer busy: how long the member at host has been, or 0 */
	__u64 launch;	 /* in requests. Only those that give the same run together */
	/*
	 * With busy, one of that run's members. When admitted, a host that will not join: for the
	 * reason in traits, or if that is 0, since its key is wrong.
	 */
	struct weir_addr host;
	__u8 mac[WEIR_MAC_LEN];
};

_Static_assert(sizeof(struct weir_join) == 256, "the layout has no padding");

#endif
