/* SPDX-License-Identifier: MIT */
/*
 * What a box does with its parent's answers: it passes them down to its members, and starts its own
 * run when the parent has started.
 */
#pragma once

#include "control/job/join_io.h"

/* Acts on a datagram of the kind answer. */
int uplink_hear(const struct join_io *io, struct weir_join *answer, const struct weir_path *path);
