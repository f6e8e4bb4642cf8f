/* SPDX-License-Identifier: MIT */
/*
 * This folder has the commands that watch a box. None of them changes it.
 *
 *   top          peeks at the box's description once in each interval
 *   rates        subtracts two such descriptions, which gives a frame of rates
 *   top_view     writes a frame as text that fits so many lines
 *   screen       shows that text on the terminal, and waits for a key
 *   trace        follows the events of the BPF programs, which trace_event puts into words
 *   doctor       prints what the checks in user/doctor find
 */
#pragma once

#include "cli/base/result.h"

/* Returns a new frame. It shares values with now, so change none of them. */
json_object *rates_between(json_object *before, json_object *now, double seconds);
