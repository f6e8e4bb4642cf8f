/* SPDX-License-Identifier: MIT */
/* Choosing a rank's transport. This is the only module that knows all of them. */
#pragma once

#include "lib/base/options.h"
#include "lib/base/transport.h"

/*
 * Joins the job. A rank that is alone on its host gets a UDP transport. Ranks that share a host
 * each get a shared-memory transport, and their leader's reducer thread has the one UDP transport.
 */
int transport_open(struct transport **transport, const struct options *options,
		   unsigned int timeout_ms);
