/* SPDX-License-Identifier: MIT */
/* Giving up capabilities for good. */
#pragma once

#include <stdbool.h>

/*
 * Leaves the process CAP_BPF and CAP_NET_ADMIN, and starts the agent for what takes more. It must
 * have no other thread, since capabilities belong to threads.
 */
int privileges_drop(void);

/* Whether the process may load programs, and look at those on an interface. */
bool privileges_may_attach(void);
/* Fails unless it may. */
int privileges_check_attach(void);
