/* SPDX-License-Identifier: MIT */
/*
 * This folder has the commands that watch a box.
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

/* rates.c */

/* Returns a new frame. It shares values with now, so change none of them. */
json_object *rates_between(json_object *before, json_object *now, double seconds);

/* top_view.c */

/* Where its tables need more lines than that, they keep the rows that matter most. */
void top_view_write(json_object *frame, size_t lines, FILE *out);

/* screen.c */
enum screen_event {
	SCREEN_TIME_UP,
	SCREEN_STALE, /* it must be drawn again */
	SCREEN_QUIT,
};

/* False, with nothing changed, if the output is no terminal that can do this. */
bool screen_open(void);
void screen_close(void);

size_t screen_lines(void);
/* Shows as much of the text as fits. */
void screen_draw(const char *text);
enum screen_event screen_wait(uint64_t deadline_ns);
