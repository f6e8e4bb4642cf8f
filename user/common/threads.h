/* SPDX-License-Identifier: MIT */
/* Starts a thread that can live inside someone else's program. */
#pragma once

#include <pthread.h>

/* All signals are blocked in the thread, so that the program's own threads still get them. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
