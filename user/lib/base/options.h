/* SPDX-License-Identifier: MIT */
/* A communicator's options, with the environment and the defaults filled in. */
#pragma once

#include <stdatomic.h>
#include <weir/weir.h>

#include "common/address.h"
#include "common/auth.h"

/* One for each stripe. */
struct boxes {
	struct weir_endpoint at[WEIR_MAX_STRIPES];
	unsigned int count;
};

/* For all the stripes and tries of one join. */
struct join_clock {
	uint64_t deadline_ns, looked_ns;
};

struct options {
	struct boxes boxes, standby;
	char job[WEIR_NAME_LEN];
	struct key key;
	uint64_t launch; /* the same on all ranks of one launch; 0: nothing names it */
	uint64_t subset; /* 0: the whole job */
	/* Of a subset of the job itself: that run, and which of its ranks below 64 are needed. */
	uint32_t parent_run;
	uint64_t parent_ranks;
	unsigned int rank, size;
	enum weir_precision precision;
	unsigned int timeout_ms, join_timeout_ms;
	struct join_clock *join_clock;
	size_t backlog_bytes;
	bool shares_memory, skips_zeros;
	const atomic_bool *cancelled; /* ends a join; may be NULL */
};

/* given may be NULL. */
int options_resolve(struct options *options, const struct weir_comm_opts *given);
/* Parts of that, for options that start as zeros. Given NULL, each reads its variable. */
int options_take_boxes(struct options *options, const char *list);
int options_take_standby(struct options *options, const char *given);
int options_take_job(struct options *options, const char *job);
int options_take_key(struct options *options, const char *key);
/* The one of the two that counts. */
const char *options_key_variable(void);
/* Whether the environment names a box, a job or a key. */
bool options_are_in_environment(void);

/* A join looks at this at least every JOIN_PATIENCE_MS. */
#define JOIN_PATIENCE_MS (4 * WEIR_JOIN_INTERVAL_MS)
int options_check_cancelled(const struct options *options);
/* And at this, which moves on by any time for which the process was stopped. */
uint64_t options_join_deadline(const struct options *options);

struct boxes_text {
	char text[WEIR_MAX_STRIPES * sizeof(struct address_text)];
};

struct boxes_text options_boxes_text(const struct options *options);
