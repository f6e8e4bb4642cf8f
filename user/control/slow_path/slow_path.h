/* SPDX-License-Identifier: MIT */
/*
 * This folder is the controller's half of the services' slow path: docs/services/kernel-path.md. It
 * has a thread of its own, so that no request waits for a command or for housekeeping.
 *
 *   receiver    the socket on which diverted requests arrive, through the kernel's stack
 *   reassembly  puts together the fragments that the XDP program copies into a ring buffer
 *   held        keeps each client's requests in order until they can be scheduled
 *   slow_path   runs the BPF program weir_resume on each request and reply. Its verdict says to
 *               send the result, to try again later, or to hand a write to ../replicas
 *   transmit    builds the frames, fragments them if need be, and sends them
 */
#pragma once

#include "control/service/services.h"
#include "control/sys/logger.h"

struct slow_path;

/* Close it whether or not this succeeds. The state and the logger must outlast it. */
int slow_path_open(struct slow_path **made, const struct state *state, const struct logger *logger);
/* Takes up the state's programs, which an upgrade may have replaced. */
int slow_path_renew(struct slow_path *slow, const struct state *state);
/* Takes NULL too. */
void slow_path_close(struct slow_path *slow);

/* Why the service does not answer its clients unless 'weir serve' is running; or NULL. */
const char *slow_path_need(const struct service *service);
