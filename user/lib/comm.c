// SPDX-License-Identifier: MIT
/* The public calls that open, close, configure and ask about a communicator. */
#include "lib/comm.h"

#include <sodium.h>
#include <stdio.h>

#include "common/ranks.h"
#include "common/share.h"
#include "common/util.h"
#include "lib/base/launch.h"
#include "lib/base/sized.h"
#include "lib/internal.h"
#include "lib/one_host/one_host.h"
#include "lib/worker/hosts.h"
#include "lib/worker/standby.h"

/* The most ranks of a subset that an error lists. */
#define NAMED_RANKS 64

/*
 * How often a list of ranks has been opened with a tag. All of those ranks count alike, so their
 * nth subsets find each other at the box.
 */
struct subset_use {
	struct subset_use *next;
	uint64_t name;
	uint64_t times;
};

void weir_comm_close(struct weir_comm *comm)
{
	if (!comm)
		return;
	flows_close(&comm->flows, &comm->progress);
	for (struct subset_use *use = comm->subsets, *next; use; use = next) {
		next = use->next;
		free(use);
	}
	sodium_memzero(&comm->options, sizeof(comm->options));
	free(comm->rank_hosts);
	free(comm);
}

/*
 * Moves the options and the ranks' hosts into the new communicator, and wipes the caller's copy of
 * the key. If err is a failure, it only cleans up.
 */
static int open_with(struct weir_comm **opened, struct options *options,
		     struct rank_host *rank_hosts, int err)
{
	struct weir_comm *comm = err ? NULL : calloc(1, sizeof(*comm));

	if (!comm) {
		sodium_memzero(options, sizeof(*options));
		free(rank_hosts);
		return err ?: fail(ENOMEM, "out of memory");
	}
	comm->options = *options;
	comm->rank_hosts = rank_hosts;
	comm->precision = options->precision;
	comm->uses_quorum = true;
	err = progress_init(&comm->progress, &comm->options,
			    options->standby.count ? standby_turn : progress_run);
	err = err ?: flows_open(&comm->flows, &comm->progress, options);
	sodium_memzero(options, sizeof(*options));
	if (err)
		weir_comm_close(comm);
	else
		*opened = comm;
	return err;
}

int comm_open_with(struct weir_comm **comm, struct options *options)
{
	return open_with(comm, options, NULL, 0);
}

int weir_comm_open(struct weir_comm **comm, const struct weir_comm_opts *opts)
{
	struct rank_host *rank_hosts = NULL;
	struct options options;
	int err;

	if (!comm)
		return fail(EINVAL, "comm is NULL");
	*comm = NULL;
	err = options_resolve(&options, opts) ?: form_choose(&options);
	if (!err && options.form == FORM_HOSTS)
		err = hosts_find(&options, &rank_hosts);
	return open_with(comm, &options, rank_hosts, err);
}

int comm_check(const struct weir_comm *comm)
{
	if (!comm)
		return fail(EINVAL, "comm is NULL");
	if (progress_is_inherited(&comm->progress))
		return fail(ENOTCONN,
			    "a communicator does not survive fork(); open one in the child");
	return 0;
}

/* Returns the caller's index in the list, which is its rank in the subset. */
static int check_subset(const struct session *parent, const int *ranks, int count)
{
	uint64_t seen[howmany(WEIR_MAX_SIZE, 64)] = { 0 };
	int own = -1;

	if (!ranks || count < 1 || count > (int)parent->size)
		return fail(EINVAL, "a subset needs a list of 1 to %u ranks", parent->size);
	for (int i = 0; i < count; i++) {
		if ((unsigned int)ranks[i] >= parent->size)
			return fail(EINVAL,
				    "the subset names rank %d, and the ranks go from 0 to %u",
				    ranks[i], parent->size - 1);
		if (seen[ranks[i] / 64] & RANK_BIT(ranks[i] % 64))
			return fail(EINVAL, "the subset names rank %d twice", ranks[i]);
		seen[ranks[i] / 64] |= RANK_BIT(ranks[i] % 64);
		own = ranks[i] == (int)parent->rank ? i : own;
	}
	return own >= 0 ? own : fail(EINVAL, "rank %u is not in the subset", parent->rank);
}

/* A number that all the subset's ranks work out alike, and no others. 0 if memory runs out. */
static uint64_t name_subset(struct weir_comm *parent, const int *ranks, int count, uint64_t tag)
{
	uint64_t name = keyed_hash(ranks, count * sizeof(*ranks), tag, parent->options.subset),
		 times = 0;
	struct subset_use *use;

	pthread_mutex_lock(&parent->progress.lock);
	for (use = parent->subsets; use && use->name != name; use = use->next)
		;
	if (!use && (use = malloc(sizeof(*use)))) {
		*use = (struct subset_use){ parent->subsets, name, 0 };
		parent->subsets = use;
	}
	if (use)
		times = ++use->times;
	pthread_mutex_unlock(&parent->progress.lock);
	return times ? keyed_hash(&name, sizeof(name), times, parent->progress.session.run) | 1 : 0;
}

static uint64_t mask_of(const int *ranks, int count)
{
	uint64_t mask = 0;

	for (int i = 0; i < count; i++)
		mask |= share_of(ranks[i]).low;
	return mask;
}

static void describe_subset(struct weir_comm *comm, const int *ranks, int count)
{
	size_t used = snprintf(comm->subset_text, sizeof(comm->subset_text),
			       " (ranks count within the subset");

	for (int i = 0; i < MIN(count, NAMED_RANKS); i++)
		used += snprintf(comm->subset_text + used, sizeof(comm->subset_text) - used,
				 "%s %d", i ? "," : "", ranks[i]);
	snprintf(comm->subset_text + used, sizeof(comm->subset_text) - used, "%s)",
		 count > NAMED_RANKS ? " and so on" : "");
	comm->progress.error_suffix = comm->subset_text;
}

/*
 * Whether a subset's join failed because the parent's box is lost. A box that has forgotten the job
 * says so to a join at once, but the parent finds out only at its next watch, so this waits.
 */
static bool finds_box_lost(const struct weir_comm *parent, int join_err)
{
	uint64_t deadline = now_ns() + (join_err == -ENOENT ? 8 * TRANSPORT_WATCH_NS : 0);

	while (!parent->progress.box_lost && now_ns() < deadline)
		sleep_ms(WEIR_JOIN_INTERVAL_MS);
	return parent->progress.box_lost;
}

int weir_comm_subset(struct weir_comm **comm, struct weir_comm *parent, const int *ranks, int count,
		     uint64_t tag)
{
	return comm_subset_within(comm, parent, ranks, count, tag, 0);
}

int comm_subset_within(struct weir_comm **comm, struct weir_comm *parent, const int *ranks,
		       int count, uint64_t tag, unsigned int join_timeout_ms)
{
	struct options options;
	uint64_t subset;
	bool may_move;
	int rank, err;

	if (!comm)
		return fail(EINVAL, "comm is NULL");
	*comm = NULL;
	rank = comm_check(parent) ?: check_subset(&parent->progress.session, ranks, count);
	if (rank < 0)
		return rank;
	subset = name_subset(parent, ranks, count, tag);
	if (!subset)
		return fail(ENOMEM, "out of memory");
	do {
		struct rank_host *rank_hosts = NULL;

		pthread_mutex_lock(&parent->progress.lock);
		options = parent->options;
		pthread_mutex_unlock(&parent->progress.lock);
		options.subset = subset;
		options.parent_run = parent->progress.session.run;
		options.parent_ranks = parent->options.subset ? 0 : mask_of(ranks, count);
		options.parent_memory = parent->progress.session.is_on_one_host ?
						one_host_memory(parent->progress.transport) :
						NULL;
		options.ranks_in_parent = ranks;
		options.rank = rank;
		options.size = count;
		options.precision = parent->precision;
		options.has_moved = false;
		if (options.has_usual_join_timeout)
			options.join_timeout_ms = USUAL_JOIN_TIMEOUT_MS;
		options.join_timeout_ms = join_timeout_ms ?: options.join_timeout_ms;
		err = options.form == FORM_HOSTS ?
			      hosts_narrow(&options, parent->rank_hosts, ranks, &rank_hosts) :
			      0;
		/* If the parent's box is lost meanwhile, the subset opens at the standby. */
		may_move = options.standby.count;
		options.cancelled = may_move ? &parent->progress.box_lost : NULL;
		err = open_with(comm, &options, rank_hosts, err);
	} while (err && may_move && finds_box_lost(parent, err));
	if (!err)
		describe_subset(*comm, ranks, count);
	return err;
}

int weir_comm_rank(const struct weir_comm *comm)
{
	return comm ? (int)comm->progress.session.rank : fail(EINVAL, "comm is NULL");
}

int weir_comm_size(const struct weir_comm *comm)
{
	return comm ? (int)comm->progress.session.size : fail(EINVAL, "comm is NULL");
}

const struct session *comm_session(const struct weir_comm *comm)
{
	return &comm->progress.session;
}

enum weir_precision comm_precision(const struct weir_comm *comm)
{
	return comm->precision;
}

int weir_comm_set_precision(struct weir_comm *comm, enum weir_precision precision)
{
	if (!comm)
		return fail(EINVAL, "comm is NULL");
	if ((unsigned int)precision >= PRECISION_COUNT)
		return fail(EINVAL, "%d is not a precision", precision);
	comm->precision = precision;
	return 0;
}

int weir_comm_set_timeout(struct weir_comm *comm, unsigned int timeout_ms)
{
	int err = comm_check(comm);

	if (err)
		return err;
	if (!timeout_ms)
		return fail(EINVAL, "a timeout must be 1 ms or more");
	progress_set_timeout(&comm->progress, timeout_ms);
	for_each_other_flow(flow, &comm->flows)
		progress_set_timeout(&flow->progress, timeout_ms);
	return 0;
}

int weir_comm_quorum(const struct weir_comm *comm)
{
	return comm ? (int)comm->progress.session.quorum : fail(EINVAL, "comm is NULL");
}

int weir_comm_use_quorum(struct weir_comm *comm, int use)
{
	if (!comm)
		return fail(EINVAL, "comm is NULL");
	comm->uses_quorum = use;
	return 0;
}

int weir_comm_behind(struct weir_comm *comm)
{
	int err = comm_check(comm);
	uint64_t opened, made;

	if (err)
		return err;
	opened = comm->progress.opened;
	pthread_mutex_lock(&comm->progress.lock);
	made = comm->progress.made;
	pthread_mutex_unlock(&comm->progress.lock);
	return opened > made ? (int)(opened - made) : 0;
}

int weir_comm_stats(struct weir_comm *comm, struct weir_stats *stats)
{
	int err = comm_check(comm) ?: sized_check(stats, sizeof(*stats), "weir_stats");
	size_t size;

	if (err)
		return err;
	size = stats->sz;
	memset(stats, 0, size);
	pthread_mutex_lock(&comm->progress.lock);
	*stats = comm->progress.stats;
	pthread_mutex_unlock(&comm->progress.lock);
	for_each_other_flow(flow, &comm->flows) {
		pthread_mutex_lock(&flow->progress.lock);
		stats->bytes_sent += flow->progress.stats.bytes_sent;
		stats->bytes_received += flow->progress.stats.bytes_received;
		stats->retransmissions += flow->progress.stats.retransmissions;
		pthread_mutex_unlock(&flow->progress.lock);
	}
	stats->sz = size;
	return 0;
}

const char *weir_last_error(void)
{
	return last_error();
}

void weir_comm_abort(struct weir_comm *comm)
{
	int saved = errno;

	if (!comm || progress_is_inherited(&comm->progress))
		return;
	progress_abort(&comm->progress);
	for_each_other_flow(flow, &comm->flows)
		progress_abort(&flow->progress);
	errno = saved;
}
