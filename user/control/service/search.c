// SPDX-License-Identifier: MIT
#include "control/service/search.h"

#include "common/util.h"

static void *run(void *context)
{
	struct search *search = context;
	struct timespec used;

	search->result = regroup_search(&search->regrouping);
	if (search->result < 0)
		memcpy(search->why, last_error(), sizeof(search->why));
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	search->cpu_ns = used.tv_sec * NS_PER_S + used.tv_nsec;
	return NULL;
}

int search_start(struct search **search, const struct regrouping *regrouping)
{
	struct search *started = calloc(1, sizeof(*started));
	int err;

	if (!started)
		return fail(ENOMEM, "out of memory");
	started->regrouping = *regrouping;
	err = pthread_create(&started->thread, NULL, run, started);
	if (err) {
		free(started);
		return fail(err, "cannot start a thread to search for groups: %s", strerror(err));
	}
	*search = started;
	return 0;
}

bool search_is_done(struct search *search)
{
	search->joined = search->joined || !pthread_tryjoin_np(search->thread, NULL);
	return search->joined;
}

int search_result(const struct search *search)
{
	return search->result < 0 ? fail(-search->result, "%s", search->why) : search->result;
}

void search_free(struct search **search)
{
	if (*search && !(*search)->joined)
		pthread_join((*search)->thread, NULL);
	free(*search);
	*search = NULL;
}
