/* SPDX-License-Identifier: MIT */
/* The transport of a rank that has others on its host: their shared memory, and the hub. */
#pragma once

#include "lib/shm/reducer.h"

/* Takes the welcome's socket, and the hub if this is its process, whether or not it fails. */
int shm_transport_open(struct transport **transport, struct welcome *welcome,
		       const struct options *options, struct reducer *hub);
