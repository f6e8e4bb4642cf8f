/* SPDX-License-Identifier: MIT */
/* Size-tagged structs, whose owner may have been built against a newer header. */
#pragma once

#include <stddef.h>

/* tagged starts with its size, which must be at least known. name is the struct's. */
int sized_check(const void *tagged, size_t known, const char *name);
/* The same, and every byte past known must be zero. */
int sized_check_opts(const void *tagged, size_t known, const char *name);
