/* SPDX-License-Identifier: MIT */
/*
 * A function that fails returns a negative errno, and records a sentence for the user that names
 * the thing, the cause and the way out. Each thread has its own last sentence.
 */
#pragma once

#include <errno.h>
#include <string.h>

#define ERROR_LEN 1024

/* Arguments may include last_error() itself, to add context to it. */
__attribute__((format(printf, 1, 2))) void set_error(const char *format, ...);
const char *last_error(void);

/* Records a sentence and gives -code. */
#define fail(code, ...) (set_error(__VA_ARGS__), -(code))

/* The same for a failed system call: appends errno's text, and gives -errno. */
__attribute__((format(printf, 1, 2))) int set_errno_error(const char *format, ...);

/* A failure must never read as success, even if errno was 0. This also shows the analyzer so. */
static inline int surely_negative(int err)
{
	return err < 0 ? err : -EIO;
}

#define fail_errno(...) surely_negative(set_errno_error(__VA_ARGS__))
