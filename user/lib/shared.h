/* SPDX-License-Identifier: MIT */
/* The transport of a rank that has others on its host: their shared memory, and the hub. */
#ifndef WEIR_LIB_SHARED_H
#define WEIR_LIB_SHARED_H

#include "lib/hub.h"

/* Takes the welcome's socket, and the hub if this is its process, whether or not it fails. */
int shared_open(struct transport **transport, struct welcome *welcome,
		const struct options *options, struct hub *hub);

#endif
