/* SPDX-License-Identifier: MIT */
/* Moving slots between running jobs, when the pool or a tenant's quota is too small for all. */
#pragma once

#include "control/state/state.h"

/* One step towards fair shares. It is meant to be repeated a few times a second. */
int balance_pool(const struct state *state, uint64_t now);
/* Takes that step at once if no page is free, so that the next run need not wait for one. */
int balance_full_pool(const struct state *state, uint64_t now);
