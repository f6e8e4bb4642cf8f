/* SPDX-License-Identifier: MIT */
/* A communicator's options, with the environment and the defaults filled in. */
#pragma once

#include <stdatomic.h>
#include <weir/weir.h>

#include "common/address.h"
#include "common/auth.h"

/* A box for each stripe. */
struct boxes {
	struct weir_endpoint at[WEIR_MAX_STRIPES];
	unsigned int count;
	unsigned int hosts; /* the first so many are the hosts' own */
};

/* Where a communicator's sums are made. worker/form.h chooses. */
enum form {
	FORM_BOXES,
	FORM_ONE_HOST, /* in shared memory */
	FORM_HOSTS,    /* at the hosts' own boxes, and at any of WEIR_ADDR too */
};

/* The one deadline that all the stripes and tries of a join share. */
struct join_clock {
	uint64_t deadline_ns, checked_ns;
};

struct options {
	enum form form;
	struct boxes boxes, standby;
	struct weir_endpoint host_box; /* in FORM_HOSTS */
	/* In FORM_BOXES, where it would be if the other hosts were under 'weir run', or no port. */
	struct weir_endpoint first_box;
	/* If this join, at the first box, is only to find the hosts: the communicator's own
	 * options. */
	const struct options *finds_hosts_for;
	bool has_moved; /* the boxes are what was the standby */
	char job[WEIR_NAME_LEN];
	struct key key;
	bool has_key;	 /* one host needs none */
	uint64_t launch; /* the same on all ranks of one launch; 0 if nothing names it */
	uint64_t subset; /* a subset's name, or 0 for the whole job */
	/* For a subset: its parent's run and, if that is the whole job, its ranks below 64. */
	uint32_t parent_run;
	uint64_t parent_ranks;
	/* Only while a subset of a parent on one host joins: its memory, and the ranks' numbers
	 * there. */
	const struct host_memory *parent_memory;
	const int *ranks_in_parent;
	unsigned int rank, size;
	unsigned int host_ranks; /* those on this host, or at least fewer than all; 0: not known */
	enum weir_precision precision;
	unsigned int timeout_ms, join_timeout_ms;
	bool has_usual_join_timeout; /* nobody has asked for another */
	struct join_clock *join_clock;
	unsigned int threads; /* 0: as many as suit the machine */
	unsigned int
		flow_window; /* for a further flow, the data slots that the first has; else 0 */
	size_t backlog_bytes;
	bool shares_memory, skips_zeros;
	/* 'weir doctor --measure' takes paths that a worker would take only for want of a better.
	 */
	struct {
		bool is_on, sends_singly;
		unsigned int most_payload; /* 0: whatever passes */
	} trial;
	const atomic_bool *cancelled; /* a join gives up once this is set; may be NULL */
};

/* What is given comes first, then the environment, then the defaults. given may be NULL. */
int options_resolve(struct options *options, const struct weir_comm_opts *given);
/* Steps of that, which the doctor takes one by one. Given NULL, each reads its variable. */
int options_take_boxes(struct options *options, const char *list);
int options_take_standby(struct options *options, const char *given);
int options_take_job(struct options *options, const char *job);
int options_take_key(struct options *options, const char *key);
/* WEIR_KEY_FILE if it is set, or else WEIR_KEY. */
const char *options_key_variable(void);
/* Whether the environment names a box, a job or a key. */
bool options_are_in_environment(void);

#define USUAL_JOIN_TIMEOUT_MS (5 * 60 * 1000)
/* With the usual join timeout, how long a rank waits where it seems that a box is missing. */
#define NO_BOX_PATIENCE_MS 15000

/* A join checks its cancellation and its deadline at least this often. */
#define JOIN_PATIENCE_MS (4 * WEIR_JOIN_INTERVAL_MS)
int options_check_cancelled(const struct options *options);
/* The deadline moves on by any time for which the process was suspended. */
uint64_t options_join_deadline(const struct options *options);

/* The box's place in the list, or the list's length. */
unsigned int boxes_find(const struct boxes *boxes, const struct weir_endpoint *box);
/* Adds to an error which stripe's box it is about, if there are several. Returns err. */
int boxes_name_one(const struct boxes *boxes, unsigned int stripe, int err);

/* The most boxes that an error lists. */
#define NAMED_BOXES 8

struct boxes_text {
	char text[(NAMED_BOXES + 1) * sizeof(struct address_text)];
};

struct boxes_text options_boxes_text(const struct options *options);
