/* SPDX-License-Identifier: MIT */
/* The controller's side of joining. It keeps nothing about a sender who has not proved the key. */
#pragma once

#include "control/job/join_io.h"

/* Acts on a datagram of any content that came from path->peer to path->local. */
int admit_request(const struct join_io *io, struct weir_join *request, size_t length,
		  const struct weir_path *path);
