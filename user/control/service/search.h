/* SPDX-License-Identifier: MIT */
/*
 * A search for a grouping, on a thread of its own. With many queues it takes a second, for which
 * neither workers, commands nor other services should wait.
 */
#pragma once

#include <pthread.h>

#include "common/error.h"
#include "plan/service/regroup.h"

struct search {
	pthread_t thread;
	bool joined;
	/* These are the thread's until it is done. */
	struct regrouping regrouping;
	int result;
	uint64_t cpu_ns;
	char why[ERROR_LEN];
};

int search_start(struct search **search, const struct regrouping *regrouping);
bool search_is_done(struct search *search);
/* As regroup_search(), once it is done. */
int search_result(const struct search *search);
/* Waits for it, if there is one, and leaves NULL. */
void search_free(struct search **search);
