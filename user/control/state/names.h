/* SPDX-License-Identifier: MIT */
/* The names that users give to jobs, services and groups. */
#pragma once

#include <stddef.h>

/* Copies name into a field of the given size, or fails with what is wrong with it. */
int name_copy(char *field, size_t size, const char *name, const char *noun);
