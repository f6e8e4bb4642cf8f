/* SPDX-License-Identifier: MIT */
/* cmocka, with what it needs before it, and assertions for code that fails with a sentence. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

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
