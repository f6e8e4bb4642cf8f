// SPDX-License-Identifier: MIT
#include "common/threads.h"

#include <signal.h>
#include <sys/prctl.h>

#include "common/error.h"

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
	sigset_t all, before;
	char own_name[16];
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	/* It inherits its name. Naming it afterwards opens a file, which a fork could then keep. */
	prctl(PR_GET_NAME, own_name);
	prctl(PR_SET_NAME, name);
	err = pthread_create(thread, NULL, run, context);
	prctl(PR_SET_NAME, own_name);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		return fail(err, "cannot start the thread %s: %s", name, strerror(err));
	return 0;
}
