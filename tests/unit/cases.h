/* SPDX-License-Identifier: MIT */
/* Test cases that list themselves, so that none can be written and then left out of main(). */
#pragma once

#include <stdlib.h>

#include "support/test.h"

#define MAX_CASES 128

/* cmocka passes over the entries that are left empty. */
static struct CMUnitTest cases[MAX_CASES];
static size_t case_count;

static inline void add_case(const char *name, CMUnitTestFunction test)
{
	if (case_count == MAX_CASES)
		abort();
	cases[case_count++] = (struct CMUnitTest){ .name = name, .test_func = test };
}

/* Begins the definition of a test case. Its body follows in braces. */
#define TEST(name)                                                \
	static void name(void **state);                           \
	static __attribute__((constructor)) void add_##name(void) \
	{                                                         \
		add_case(#name, name);                            \
	}                                                         \
	static void name(__attribute__((unused)) void **state)

/* Runs every case of the file. set_up, unless it is NULL, runs before each. */
static inline int run_cases(CMFixtureFunction set_up)
{
	for (size_t i = 0; i < case_count; i++)
		cases[i].setup_func = set_up;
	return cmocka_run_group_tests(cases, NULL, NULL);
}
