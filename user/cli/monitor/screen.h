/* SPDX-License-Identifier: MIT */
/* The terminal as a page to redraw. It is restored on closing, and if a signal ends or stops us. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
