/* SPDX-License-Identifier: MIT */
/* Making a call on a communicator, for the modules that have public calls of their own. */
#pragma once

#include "lib/comm.h"

/* These return the call's result, or work to wait for. Both use the communicator's precision. */
int collective_run(struct weir_comm *comm, struct call call);
int collective_start(struct weir_comm *comm, struct call call, struct weir_work **started);
/*
 * Fails a call whose arguments are bad, as last_error() says. An invalid call takes its turn in the
 * background, so that the other ranks fail too and do not pair their call with this rank's next.
 */
int collective_refuse(struct weir_comm *comm, const struct call *call, int err);
