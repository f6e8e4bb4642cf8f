/* SPDX-License-Identifier: MIT */
/* For benchmarks: the median of a fixed number of timings. */
#pragma once

#include <stdlib.h>

#define SAMPLES 21

static inline int compare_samples(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

static inline double median_of(double samples[SAMPLES])
{
	qsort(samples, SAMPLES, sizeof(*samples), compare_samples);
	return samples[SAMPLES / 2];
}
