/* SPDX-License-Identifier: MIT */
/* Checking capabilities, and giving them up for good. */
#pragma once

#include "control/sys/sys.h"

/*
 * Starts any socket helper, and then leaves the process only CAP_BPF and CAP_NET_ADMIN. The process
 * must have no other thread yet, since each thread has capabilities of its own.
 */
int privileges_drop(bool with_helper);

/* Whether the process may load programs, and look at those on an interface. */
bool privileges_may_attach(void);
/* The same check, which fails with a sentence. */
int privileges_check_attach(void);
