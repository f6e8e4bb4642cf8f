// SPDX-License-Identifier: MIT
/* To preload into MPICH on a testbed, with or without Weir. It has no settings for these two. */
#include <dlfcn.h>
#include <sched.h>
#include <stddef.h>

unsigned int ucp_worker_progress(void *worker);
void *ucp_disconnect_nb(void *endpoint);

/* Ranks that share cores would wait a whole time slice for each message, unless idle ones yield. */
unsigned int ucp_worker_progress(void *worker)
{
	static typeof(ucp_worker_progress) *own;
	unsigned int events;

	if (!own)
		own = dlsym(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD), "ucp_worker_progress");
	events = own(worker);
	if (!events)
		sched_yield();
	return events;
}

/*
 * Over TCP, MPI_Finalize hangs if a rank disconnects from one that has already gone on to wait for
 * the launcher, and so does not answer. The connections close anyway as the process ends.
 */
void *ucp_disconnect_nb(void *endpoint)
{
	(void)endpoint;
	return NULL;
}
