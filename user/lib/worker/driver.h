/* SPDX-License-Identifier: MIT */
/*
 * What the one thread does that drives a communicator: it moves calls from the inbox through the
 * pipeline and the transport, hands them back, and goes to the standby if the box is lost.
 * progress.h decides which thread that is. None of these is called with the lock held, but the
 * last.
 */
#pragma once

#include "lib/worker/progress.h"

/* Makes the pipeline for the transport. */
int driver_start(struct progress *progress);
/*
 * Goes on until goal has finished or, if that is NULL, until there is nothing to do. On the way to
 * the standby it may return sooner.
 */
void driver_take_turn(struct progress *progress, const struct weir_work *goal);
/* Fails all unfinished calls, and all later ones, as last_error() says. */
void driver_fail_all(struct progress *progress, int err);
/* Whether it has a standby that it has not reached yet, and so needs turns between calls too. */
bool driver_is_watchful(const struct progress *progress);
