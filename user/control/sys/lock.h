/* SPDX-License-Identifier: MIT */
/* Locking a folder, without waiting for ever. */
#pragma once

#include "control/sys/sys.h"

/*
 * As flock() with LOCK_SH or LOCK_EX. It waits while the lock changes hands, and fails with -EBUSY,
 * naming the holder, if that is stopped or never lets go. path is for the sentence.
 */
int lock_take(int fd, int operation, const char *path);
