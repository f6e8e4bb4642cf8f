// SPDX-License-Identifier: MIT
#include "lib/worker/hosts.h"

#include <sodium.h>

#include "lib/base/launch.h"
#include "lib/worker/form.h"
#include "lib/worker/progress.h"

/* What each rank tells the others. */
struct whereabouts {
	struct weir_endpoint box; /* its host's */
	__u8 is_first;	      /* that is the first box, which others may know by another address */
	__u8 boxes, standbys; /* how many its WEIR_ADDR and WEIR_STANDBY list */
	__u8 reserved;
	uint64_t id;
};

struct meeting {
	struct options options;
	struct progress progress;
	struct weir_work work;
};

static int gather(struct meeting *meeting, const struct whereabouts *own, struct whereabouts *all)
{
	const struct call call = { own, all, sizeof(*own), WEIR_U8,
				   .collective = WEIR_COLLECTIVE_ALLGATHER };
	struct weir_work *work = &meeting->work;
	int err = progress_init(&meeting->progress, &meeting->options, progress_run);

	work->name = "finding the other hosts";
	err = err ?: task_init(&work->task, &call, &meeting->progress.session);
	err = err ?: progress_submit(&meeting->progress, work, false);
	if (err)
		return err;
	progress_wait(work);
	return work->result ? fail(-work->result, "%s", work->error) : 0;
}

/* The ranks that have met go on under a name of their own, so that no others get among them. */
static int meet(struct options *options, struct whereabouts *all)
{
	const struct whereabouts own = { options->host_box,
					 endpoint_equal(&options->host_box, &options->first_box),
					 options->boxes.count,
					 options->standby.count,
					 0,
					 weir_host_id() };
	struct meeting *meeting = calloc(1, sizeof(*meeting));
	int err;

	if (!meeting)
		return fail(ENOMEM, "out of memory");
	meeting->options = *options;
	meeting->options.boxes = (struct boxes){ { options->first_box }, .count = 1, .hosts = 1 };
	meeting->options.standby.count = 0;
	/* A rank that takes the first box for the job's only one must not get into this run. */
	meeting->options.launch ^= 1;
	if (options->subset)
		meeting->options.subset = launch_after(options->subset, 0) | 1;
	meeting->options.threads = 1;
	meeting->options.timeout_ms = options->join_timeout_ms;
	meeting->options.finds_hosts_for = options;
	err = gather(meeting, &own, all);
	options->launch = launch_after(options->launch, meeting->progress.session.run);
	progress_free(&meeting->progress);
	sodium_memzero(meeting, sizeof(*meeting));
	free(meeting);
	return err;
}

/* All ranks have the same list, so all fail alike. */
static int check(const struct options *options, const struct whereabouts *all)
{
	for (unsigned int rank = 0; rank < options->size; rank++)
		if (all[rank].boxes != all->boxes || all[rank].standbys != all->standbys)
			return fail(
				EINVAL,
				"rank 0 and rank %u differ in how many boxes %s lists; give all hosts the same",
				rank, all[rank].boxes != all->boxes ? "WEIR_ADDR" : "WEIR_STANDBY");
	return 0;
}

/* Puts the hosts in place of any that the list begins with. */
static int put_hosts_first(struct boxes *boxes, const struct boxes *hosts)
{
	const unsigned int others = boxes->count - boxes->hosts;

	if (hosts->count + others > WEIR_MAX_STRIPES)
		return fail(EINVAL, "%u hosts and %u boxes are more than the %d that a job can use",
			    hosts->count, others, WEIR_MAX_STRIPES);
	memmove(boxes->at + hosts->count, boxes->at + boxes->hosts, others * sizeof(*boxes->at));
	memcpy(boxes->at, hosts->at, hosts->count * sizeof(*boxes->at));
	boxes->hosts = hosts->count;
	boxes->count = hosts->count + others;
	return 0;
}

/* The hosts come in the order of their ranks. Each has had a seat at the first box, so they fit. */
static int use_hosts(struct options *options, const struct rank_host *rank_hosts)
{
	struct boxes hosts = { 0 };
	bool has_boxes = options->boxes.count > options->boxes.hosts, is_one_host = true;

	for (unsigned int rank = 0; rank < options->size; rank++) {
		is_one_host &= rank_hosts[rank].id == rank_hosts->id;
		if (boxes_find(&hosts, &rank_hosts[rank].box) < hosts.count)
			continue;
		if (hosts.count == WEIR_MAX_RANKS)
			return fail(ENOSPC, "the ranks name more than %d hosts' boxes",
				    WEIR_MAX_RANKS);
		hosts.at[hosts.count++] = rank_hosts[rank].box;
	}
	/* No box can make one host faster. */
	if (is_one_host) {
		options->boxes.count = options->boxes.hosts = 0;
		has_boxes = false;
	}
	if (!has_boxes)
		options->standby.count = options->standby.hosts = 0;
	if (is_one_host && options->shares_memory) {
		options->form = FORM_ONE_HOST;
		return 0;
	}
	return put_hosts_first(&options->boxes, &hosts) ?:
		       has_boxes ? put_hosts_first(&options->standby, &hosts) :
				   0;
}

int hosts_find(struct options *options, struct rank_host **rank_hosts)
{
	struct whereabouts *all = calloc(options->size, sizeof(*all));
	int err;

	*rank_hosts = calloc(options->size, sizeof(**rank_hosts));
	if (!all || !*rank_hosts) {
		free(all);
		return fail(ENOMEM, "out of memory");
	}
	err = options->host_box.port ? meet(options, all) : form_excuse_host(options);
	err = err ?: check(options, all);
	for (unsigned int rank = 0; rank < options->size && !err; rank++)
		(*rank_hosts)[rank] =
			(struct rank_host){ all[rank].is_first ? options->first_box : all[rank].box,
					    all[rank].id };
	free(all);
	return err ?: use_hosts(options, *rank_hosts);
}

int hosts_narrow(struct options *options, const struct rank_host *parents, const int *ranks,
		 struct rank_host **rank_hosts)
{
	*rank_hosts = calloc(options->size, sizeof(**rank_hosts));
	if (!*rank_hosts)
		return fail(ENOMEM, "out of memory");
	for (unsigned int rank = 0; rank < options->size; rank++)
		(*rank_hosts)[rank] = parents[ranks[rank]];
	/* By this name a later stripe knows the parent, and can say if one of its ranks has gone.
	 */
	options->launch = launch_after(options->launch, options->parent_run);
	return use_hosts(options, *rank_hosts);
}
