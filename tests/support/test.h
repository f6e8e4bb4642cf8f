/* SPDX-License-Identifier: MIT */
/*
 * What every C test program includes: cmocka, assertions for code that fails with a sentence, and
 * test cases that list themselves, so that none can be written and then never run.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "common/error.h"

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>

#define assert_ok(call)                                                           \
	do {                                                                      \
		int result_ = (call);                                             \
                                                                                  \
		if (result_)                                                      \
			fail_msg("%s gave %d: %s", #call, result_, last_error()); \
	} while (0)

/* The call fails with -code, and its sentence contains text. */
#define assert_fails(call, code, text)                                            \
	do {                                                                      \
		int result_ = (call);                                             \
                                                                                  \
		if (result_ != -(code) || !strstr(last_error(), text))            \
			fail_msg("%s gave %d: %s", #call, result_, last_error()); \
	} while (0)

#define MAX_TEST_CASES 128

/* cmocka passes over the entries that are left empty. */
static struct CMUnitTest test_cases[MAX_TEST_CASES];
static size_t test_case_count;

static inline void add_test_case(const char *name, CMUnitTestFunction test)
{
	if (test_case_count == MAX_TEST_CASES)
		abort();
	test_cases[test_case_count++] = (struct CMUnitTest){ .name = name, .test_func = test };
}

/* Begins the definition of a test case. Its body follows in braces, and may use state. */
#define TEST(name)                                                \
	static void name(void **state);                           \
	static __attribute__((constructor)) void add_##name(void) \
	{                                                         \
		add_test_case(#name, name);                       \
	}                                                         \
	static void name(__attribute__((unused)) void **state)

/* What runs around the cases. Any of these may be left out. */
struct test_fixtures {
	CMFixtureFunction before_all, after_all, before_each, after_each;
};

static inline int run_cases(struct test_fixtures fixtures)
{
	for (size_t i = 0; i < test_case_count; i++) {
		test_cases[i].setup_func = fixtures.before_each;
		test_cases[i].teardown_func = fixtures.after_each;
	}
	return cmocka_run_group_tests(test_cases, fixtures.before_all, fixtures.after_all);
}

/* Defines a main() that runs the file's cases. It takes initializers of struct test_fixtures. */
#define TEST_MAIN(...)                                                   \
	int main(void)                                                   \
	{                                                                \
		return run_cases((struct test_fixtures){ __VA_ARGS__ }); \
	}
