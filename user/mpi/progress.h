/* SPDX-License-Identifier: MIT */
/* Keeps MPI's messages moving while a thread waits in libweir. */
#pragma once

/* Needs MPI_THREAD_SERIALIZED or more. */
int progress_start(void);
/* Does nothing unless progress_start() succeeded. */
void progress_stop(void);

/* Between these two, another thread may be in MPI, so the caller must not be. */
void progress_hand_over(void);
void progress_take_back(void);
