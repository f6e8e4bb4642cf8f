/* SPDX-License-Identifier: MIT */
/*
 * Moving a communicator to its standby when its box is lost. The background thread watches the box
 * between calls too, so every rank sets out within seconds, whatever its program is doing. The
 * ranks therefore wait for each other at the standby only as long as they would for a silent rank:
 * one lease. engine/failover.h says what becomes of the call in flight.
 */
#pragma once

#include "lib/worker/progress.h"

/* The driver's turn on a communicator that has a standby. */
int standby_turn(struct progress *progress, const struct weir_work *goal);
