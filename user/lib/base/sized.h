/* SPDX-License-Identifier: MIT */
/*
 * Checks on the public structs that start with their own size, which lets them grow in later
 * releases. The caller may have been built against a newer header than this library.
 */
#pragma once

#include <stddef.h>

/* Fails if the struct, whose name is for the error, is NULL or smaller than known bytes. */
int sized_check(const void *tagged, size_t known, const char *name);
/* For inputs. It also fails if any byte beyond the known ones is set. */
int sized_check_opts(const void *tagged, size_t known, const char *name);
