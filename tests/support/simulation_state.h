/* SPDX-License-Identifier: MIT */
/* What a simulation is told to play, and what it keeps meanwhile: see simulation.h. */
#pragma once

#include "lib/engine/failover.h"
#include "lib/udp/stripes.h"
#include "support/lossy_network.h"
#include "support/simulated_host.h"
#include "support/tap.h"
#include "support/tree.h"
#include "support/vectors.h"

#define SIMULATION_CALLS   (PIPELINE_DEPTH + 2)
#define SIMULATION_STRIPES 3
/* The number of the standby's tree. */
#define SIMULATION_STANDBY SIMULATION_STRIPES

/* box_path() gives a worker this port plus its rank. The boxes' ports are lower. */
#define FIRST_WORKER_PORT 40001

struct simulation_call {
	struct vectors vectors; /* with coding, its size is the number of partitions too */
	bool quorum;
	unsigned int copies; /* with coding, rank r holds so many partitions from r on */
	uint64_t odd_rank;   /* the bit of a rank that makes another call, so that all must fail */

	/* Hashes of its first results, which later ones with the same partitions must match. */
	uint64_t hashes[WEIR_MAX_RANKS];
	uint64_t hashed_partitions;
	bool was_coded;				    /* in the run before */
	uint64_t partitions, granted, contributors; /* in this run */
};

/* Only a rank that joins for itself, or leads its host, has stripes, wakes, and can be gone. */
struct simulation_worker {
	uint64_t led;		     /* the ranks that it joins for */
	struct simulated_host *host; /* if there are several */
	struct stripes stripes;
	unsigned int first_tree; /* of those stripes */
	struct rounds *rounds;	 /* theirs, or its host's */
	struct pipeline pipeline;
	struct failover failover;
	unsigned int started, done;
	uint64_t start_at, move_at, wake;
	bool gone; /* it has aborted the job, or failed because another did */
	struct task tasks[SIMULATION_CALLS];
	struct buffers buffers[SIMULATION_CALLS], parts[SIMULATION_CALLS][WEIR_MAX_RANKS];
};

enum simulation_ending {
	SIMULATION_FINISHES,
	SIMULATION_IS_KILLED,  /* all ranks at once, and their packets stay in flight */
	SIMULATION_IS_ABORTED, /* by one rank, which the others must name unless they finish */
};

struct simulation {
	const struct box *box;
	struct tap tap;
	uint64_t seed;
	struct lossy_network net;
	struct simulation_call calls[SIMULATION_CALLS];
	unsigned int call_count, size, stripes;
	unsigned int host_stripes;		   /* so many of those count as the hosts' own */
	struct tree trees[SIMULATION_STANDBY + 1]; /* started */
	bool has_standby;
	uint64_t lost_at; /* the ranks move there soon after, each at its own time; or UINT64_MAX */
	bool in_place, skips_zeros;
	size_t backlog_bytes, section_chunks;
	bool resizes; /* the slots grow and shrink meanwhile. This needs a single box */
	__u32 wanted_pages;
	enum simulation_ending ending;
	uint64_t events_left; /* until the kill or the abort */
	unsigned int aborter;
	struct simulation_worker workers[WEIR_MAX_RANKS];
	/* How often each was seen, in all runs. */
	uint64_t sparse_calls, missed_calls, catch_ups, conflicts, aborted_calls, killed_calls;
	uint64_t streams, short_streams, held_short_streams, long_streams, repaired_streams;
	uint64_t shrinks, growths, changed_shares, moved_overlaps, moved_backlogs;
	uint64_t merged_batches, packed_results;
	/* The values that came to XDP, and to TC: by their lanes, and by their kind of direction.
	 */
	uint64_t lanes[2][WEIR_LANES_COUNT], directions[2][3];
};

static inline struct call simulation_call_for(const struct vectors *vectors,
					      const struct buffers *buffers)
{
	return (struct call){ .in = buffers->in,
			      .out = buffers->out,
			      .count = vectors->count,
			      .type = vectors->type,
			      .op = vectors->op,
			      .collective = vectors->collective,
			      .root = (int)vectors->root,
			      .precision = vectors->precision };
}
