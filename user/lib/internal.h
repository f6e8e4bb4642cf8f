/* SPDX-License-Identifier: MIT */
/*
 * What the weir command and libweir-mpi use beyond the public headers. Code outside user/lib
 * includes no other header from here, so the rest can change freely. Nothing here is exported.
 */
#pragma once

#include "lib/base/options.h" /* the doctor reads a worker's environment as a worker does */
#include "lib/codec/widen.h"  /* the benchmark makes and checks 16-bit floats */
#include "lib/engine/call.h"  /* the names of collectives, types and operations */
#include "lib/udp/inquiry.h"  /* the doctor tries the path to a box */
#include "lib/udp/refusal.h"  /* and explains why a join would fail */
#include "lib/worker/form.h"  /* and which form a worker here would take */

enum weir_precision comm_precision(const struct weir_comm *comm);
const struct session *comm_session(const struct weir_comm *comm);
/* Opens with options that name their boxes and need nothing from the environment. Wipes them. */
int comm_open_with(struct weir_comm **comm, struct options *options);
/* As weir_comm_subset(), with a timeout for the join in place of the parent's, unless it is 0. */
int comm_subset_within(struct weir_comm **comm, struct weir_comm *parent, const int *ranks,
		       int count, uint64_t tag, unsigned int join_timeout_ms);
