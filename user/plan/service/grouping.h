/* SPDX-License-Identifier: MIT */
/* Choosing which types share cores, and how many cores each group gets. */
#pragma once

#include "plan/service/simulate.h"

/*
 * Divides the types into k groups of similar cost, and sets count and types. This is k-means over
 * the logarithms of the costs, which dynamic programming solves exactly in one dimension.
 */
void grouping_cluster(struct grouping *grouping, const struct workload *workload, unsigned int k);
/* Shares out the cores in proportion to the groups' work, with at least one for each. */
void grouping_reserve(struct grouping *grouping, const struct workload *workload,
		      unsigned int cores);

/*
 * Simulates the grouping for every k up to most, keeps the one with the best score, and moves cores
 * between its groups while that helps.
 */
int grouping_choose(const struct scenario *scenario, unsigned int most, struct grouping *best,
		    double *score);

/*
 * Chooses the grouping, if the policy has one, and simulates that on other requests than it was
 * chosen with, so that no policy profits from a lucky draw.
 */
int grouping_evaluate(const struct scenario *scenario, struct grouping *grouping,
		      struct outcome *outcome);
