/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tenants, jobs, their members and the slots that they sum in. */
#ifndef WEIR_LAYOUT_JOB_H
#define WEIR_LAYOUT_JOB_H

#include "join.h"
#include "layout/box.h"

#define WEIR_MAX_JOBS	 256 /* with their subsets */
#define WEIR_MAX_TENANTS 64
#define WEIR_MAX_SLOTS	 4096

enum weir_job_state {
	WEIR_JOB_UNUSED,
	WEIR_JOB_IDLE,
	WEIR_JOB_JOINING,
	WEIR_JOB_RUNNING,
};

/* A box's own membership of its parent's job. */
struct weir_uplink {
	struct weir_path path;
	__u32 own_epoch; /* of the run that it is for */
	__u32 epoch;
	__u64 nonce; /* 0: there is none */
	__u64 token, result_token;
	__u32 roster;
	__u32 serial;
	__u16 job;
	__u8 seat;
	__u8 refusal; /* the parent's or one from above, or 0 */
	__u8 cookie[WEIR_COOKIE_LEN];
	/* As the parent last said. */
	__u64 present;
	__u32 joined, size;
	__u32 quorum, deadline_us; /* the root's, which hold for the whole tree */
	/* A dead member of a run that has ended, for the parent to hear of. */
	struct weir_culprit lost;
};

#define WEIR_TENANT_NAME_LEN 32

/* Whoever has its key may make jobs. They get the settings that come before the quotas. */
struct weir_tenant {
	char name[WEIR_TENANT_NAME_LEN]; /* empty: unused */
	__u32 max_ranks;
	__u32 lease_ms;
	__u32 quorum;
	__u32 deadline_us;
	struct weir_endpoint parent;
	__u32 jobs;	 /* with their subsets */
	__u32 slots;	 /* for all of them together */
	__u32 expire_ms; /* how long a job outlasts its last run */
};

/* Runs take slots from the pool in pages. */
#define WEIR_PAGE_SLOTS 16
#define WEIR_MAX_PAGES	(WEIR_MAX_SLOTS / WEIR_PAGE_SLOTS)

/* What keeps the members that have joined from running. The answers to their joins tell them. */
struct weir_obstacle {
	__u64 ranks;
	__u32 count;
	__u32 silent_ms;
	struct weir_addr host;
	__u32 answer; /* busy, clash, deserted or 0 */
	__u32 rivals;
};

/* Why some ranks of a launch failed to join, kept to tell those of its ranks that come later. */
struct weir_setback {
	__u64 launch;
	__u64 ranks;
	__u64 at_ns;
};

struct weir_job {
	char name[WEIR_NAME_LEN];
	enum weir_job_state state;
	__u32 max_ranks;
	__u32 slots; /* the most that a run may hold */
	__u32 lease_ms;
	__u32 quorum; /* 0: every call waits for all ranks */
	__u32 deadline_us;
	struct weir_endpoint parent; /* its port is 0 at a root */
	__u32 owner;   /* the job's own index, or that of the job whose subset it is */
	__u32 tenant;  /* its tenant's index plus 1, or 0 */
	__u64 used_ns; /* when its last run ended, or this one was last seen making calls */
	struct weir_uplink uplink;
	struct weir_setback clash;    /* two workers claimed them */
	struct weir_setback kept_out; /* another run held the job */
	/* 0 for a job that the user added. An entry for a subset or a launch lasts for one run. */
	__u64 subset;
	__u64 is_flow; /* that subset carries parts of another run's calls, and is shown with it */

	/* One run of the job, from its first join to its last close. */
	__u32 epoch;
	__u32 size;
	__u32 revision; /* rises when the members or their shares change */
	__u32 roster;	/* rises then too, and when the parent's does */
	__u32 run;
	__u16 stripe, stripes;
	__u32 payload;
	__u32 window;
	__u32 threads; /* the run's flows, with its own; 0: one */
	__u32 burst, copied_burst;
	__u32 held_slots;
	__u32 seen_seq;	 /* of its first two slots together, when the controller last looked */
	__u32 drain_seq; /* calls from this one on keep to the granted pages */
	__u16 shape;
	__u8 draining; /* drain_seq is set; spare pages go once the calls before it have ended */
	/* For calls that open from now on; 0: the whole window. One byte, so no read is torn. */
	__u8 granted_pages;
	__u8 pages[WEIR_MAX_PAGES];
	__u32 merge_cookie; /* random, so that a merged result cannot be forged from outside */
	__u64 result_token;
	__u64 members;			    /* a mask of seats */
	__u32 seat_ifindex[WEIR_MAX_RANKS]; /* of the members that results are sent to */
	__u64 local_seats; /* the members on the box's own host, which have 0 there */

	/* The rest is the controller's alone. */
	__u64 launch;
	__u64 begun_ns, revised_ns; /* when the first member came, and when the last came or went */
	__u64 claimant, claimed_ns; /* the nonce and the time of the last second claim to a rank */
	__u64 doubted_ns;	    /* since when there have been such claims */
	struct weir_obstacle obstacle;
	__u64 paused_ns; /* when all its members were last seen to be silent */
	__u64 broken_ns; /* since when it has been unable to make calls, or 0 */
	__u64 suspended; /* all its members have been silent for a lease */
};

static inline __attribute__((always_inline)) __u32 weir_run_quorum(const struct weir_job *job)
{
	return job->parent.port ? job->uplink.quorum : job->quorum;
}

/* Where one of a run's held slots is in the pool. */
static inline __attribute__((always_inline)) __u32 weir_slot_index(const struct weir_job *job,
								   __u32 slot)
{
	return job->pages[slot / WEIR_PAGE_SLOTS % WEIR_MAX_PAGES] * WEIR_PAGE_SLOTS +
	       slot % WEIR_PAGE_SLOTS;
}

/* The round numbers of the slots that a run has given back, to go on from if it regains them. */
struct weir_parking {
	__u32 epoch;
	__u32 seqs[WEIR_MAX_SLOTS];
};

struct weir_job_key {
	__u8 digest[32];
};

enum weir_death {
	WEIR_DEAD_GONE = 1, /* its host has said so */
	WEIR_DEAD_SILENT,   /* its lease has run out */
};

/* At job * WEIR_MAX_RANKS + seat, like the member's presence. */
struct weir_member {
	__u64 token; /* 0: nobody */
	__u64 nonce;
	__u64 joined_ns; /* when the controller last heard from it */
	__u32 epoch;
	__u32 roster;
	__u16 payload;
	__u16 window;
	__u16 burst;
	__u16 dead; /* 0, or an enum weir_death */
	struct weir_share share;
	__u32 revision;
	__u16 rank;
	__u16 traits;
	struct weir_path path;
	__u32 threads;
};

/*
 * What a member has told the XDP program. Each fact is stored with the member's token, so the next
 * member in that seat needs nothing cleared.
 */
struct weir_presence {
	__u64 heard_ns;
	__u64 left_token;
	__u64 troubled_token;
	struct weir_trouble trouble;
	__u64 settled; /* its epoch, and below that how many of the run's calls it has ended */
};

/* A box reports its ranks' deaths, so one that has died without a word may have ranks that live. */
static inline __attribute__((always_inline)) int
weir_has_lost_box(const struct weir_member *member, const struct weir_presence *presence)
{
	if (presence->troubled_token == member->token)
		return presence->trouble.cause == WEIR_CAUSE_LOST_BOX;
	return member->dead && (member->traits & WEIR_TRAIT_BOX);
}

/* Meters that limit the rate of joins. Source addresses share them by their hash. */
#define WEIR_JOIN_METERS 4096

struct weir_buffer {
	__u16 length;
	__u8 lanes;
	__u8 flags;
	__u8 route;	  /* only the direction's kind */
	__u8 arrivals;	  /* how many ranks have, with a quorum */
	__u8 audience;	  /* the direction as the member that it names gave it: see start_round() */
	__u8 undelivered; /* it is complete, and waits for a packet large enough to carry it */
	__u64 terms;	  /* that its widened lanes sum */
	__u64 meta[WEIR_META_WORDS];
	__u64 words[WEIR_XDP_PAYLOAD / 8]; /* unused in a run with jumbo payloads */
};

/* Round seq gathers in buffers[seq & 1], while the other holds the result of round seq - 1. */
struct weir_slot {
	struct bpf_spin_lock lock;
	__u32 epoch;
	__u32 seq;
	__u8 has_result; /* false until its first round here completes */
	__u8 has_window; /* that result, if an opening's, says how many slots the call may use */
	__u16 has_parent;
	__u64 contributors;
	__u64 arrived; /* stays full while the round waits for the parent's result */
	/* For an opening with a quorum. */
	__u64 standing; /* the seats that have sent an absence, for some or all of their ranks */
	__u64 claimed;	/* partitions */
	__u64 due_ns;
	struct weir_buffer buffers[2];
};

/*
 * The words of a slot's buffers, in a run with jumbo payloads. The slot's lock covers them. They
 * are in maps of their own, one for each page of the pool that such a run has held, so that a box
 * without such runs does not pay for them.
 */
struct weir_jumbo_slot {
	__u64 words[2][WEIR_MAX_PAYLOAD / 8];
};

#endif
