/* SPDX-License-Identifier: MIT */
/* Finding and entering network namespaces. */
#pragma once

#include <limits.h>

#include "control/sys/sys.h"

/* A file that nsenter takes. */
struct netns_path {
	char text[sizeof("/run/netns/") + NAME_MAX];
};

/* The kernel's number for the caller's namespace, which it never gives to another. */
uint64_t netns_cookie(void);
/* Whether the namespace with that cookie can still be found. */
bool netns_find(uint64_t cookie, struct netns_path *path);
/* Opens the namespace that the caller's knows by id, or returns -1. */
int netns_open_id(int id, struct netns_path *path);
/* Calls work inside the namespace. Returns its result, or false if there is no way in. */
bool netns_call(int netns, bool (*work)(void *context), void *context);
/* The same in a namespace that is made for it, and has only lo. */
bool netns_call_in_new(bool (*work)(void *context), void *context);
