/* SPDX-License-Identifier: MIT */
/*
 * Applies a configuration file while 'weir serve' runs. The controller gives up the privileges that
 * attaching takes, because it reads packets from the network. So a child process, which keeps them
 * and reads nothing but the file, applies it as 'weir apply' would.
 */
#pragma once

#include "control/sys/logger.h"

/*
 * Applies the file now, and again at each SIGHUP. It forks, so call it with no state open and no
 * other thread.
 */
int reload_start(const char *path, const struct logger *logger);
/* Waits for any reload that is under way, so the caller must not hold the state's lock. */
void reload_stop(void);
