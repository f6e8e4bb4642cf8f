/* SPDX-License-Identifier: MIT */
/* Starting the library's own threads. */
#ifndef WEIR_LIB_THREADS_H
#define WEIR_LIB_THREADS_H

#include <pthread.h>

/* The thread gets none of the program's signals. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);

#endif
