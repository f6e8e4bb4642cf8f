/* SPDX-License-Identifier: MIT */
/* Starting threads inside someone else's program. */
#pragma once

#include <pthread.h>

/* The thread gets none of the program's signals. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
