/* SPDX-License-Identifier: MIT */
/*
 * The transport for a job whose ranks all share a host, and which therefore needs no box. The ranks
 * play the box's part themselves, in memory that they share. Each writes its packet for a round
 * there. Whichever first finds that all have done so adds the packets, as a box would and so with
 * the same bits, and all read the sum from where it made it. No thread does that work for the
 * others, so it spreads over as many cores as the ranks have, and mostly falls to those that wait.
 *
 *   one_host       the rounds
 *   host_join      how the ranks find each other, and get the memory
 *   host_memory    its layout, and sleeping until it changes
 *   host_presence  how a rank shows that it is there, and finds that others have gone
 */
#pragma once

#include "lib/base/options.h"
#include "lib/base/transport.h"

/* Returns once all the ranks have come. The options must have a join_clock. */
int one_host_open(struct transport **transport, const struct options *options);
/* The transport must be one that one_host_open() made. */
const struct host_memory *one_host_memory(const struct transport *transport);
