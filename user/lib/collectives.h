/* SPDX-License-Identifier: MIT */
/* Making a call on a communicator, and waiting for it. */
#pragma once

#include "lib/comm.h"

/* The call gets the communicator's precision. */
int collective_run(struct weir_comm *comm, struct call call);
int collective_start(struct weir_comm *comm, struct call call, struct weir_work **started);
/* Fails a call whose arguments are bad, as last_error() says, and the other ranks' with it. */
int collective_refuse(struct weir_comm *comm, const struct call *call, int err);
