/* SPDX-License-Identifier: MIT */
/*
 * Keeping to a configuration file while 'weir serve' runs. The controller gives up the privileges
 * that attaching takes, so a child that reads nothing but the file applies it, as a command would.
 */
#pragma once

typedef void reload_logger(void *context, const char *sentence);

/* Applies the file now, and again at each SIGHUP. Call it with no state open, and no other thread.
 */
int reload_start(const char *path, reload_logger *logger, void *context);
/* Lets an apply that is under way end, so the state must be unlocked. */
void reload_stop(void);
