/* SPDX-License-Identifier: MIT */
/* The controller's side of joining: it keeps nothing about a worker until it has proved the key. */
#pragma once

#include "control/job/join_io.h"
#include "control/job/run.h"

/* Acts on a datagram of any content that came from path->peer to path->local. */
int admit_request(const struct join_io *io, struct weir_join *request, size_t length,
		  const struct weir_path *path);

/* Pings the members that have gone quiet. */
void admit_ping_silent(const struct join_io *io, const struct run *run, uint64_t now);
/* Takes back a ping that found nobody: as far as ICMP quoted it, or as a box returned it. */
int admit_returned_ping(const struct join_io *io, const struct weir_join *message, size_t length);
