// SPDX-License-Identifier: MIT
#include "mpi/errors.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/error.h"

/* MPI never frees a code, so a failure that repeats gets the same one. */
static struct {
	pthread_mutex_t lock;
	char text[MPI_MAX_ERROR_STRING];
	int code;
} latest = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* MPICH 4.0 loses the string of a code that is added to one of its own classes. */
static int error_class(void)
{
#ifdef OPEN_MPI
	return MPI_ERR_OTHER;
#else
	static int added;

	return added || !mpi.Add_error_class(&added) ? added : MPI_ERR_OTHER;
#endif
}

static int code_for(const char *sentence)
{
	char text[MPI_MAX_ERROR_STRING];
	int code;

	snprintf(text, sizeof(text), "weir: %s", sentence);
	pthread_mutex_lock(&latest.lock);
	if (strcmp(text, latest.text) != 0) {
		memcpy(latest.text, text, sizeof(text));
		if (mpi.Add_error_code(error_class(), &latest.code) ||
		    mpi.Add_error_string(latest.code, text))
			latest.code = MPI_ERR_OTHER;
	}
	code = latest.code;
	pthread_mutex_unlock(&latest.lock);
	return code;
}

static bool errors_are_fatal(MPI_Comm comm)
{
	MPI_Errhandler handler;
	bool fatal;

	mpi.Comm_get_errhandler(comm, &handler);
	fatal = handler == MPI_ERRORS_ARE_FATAL;
	mpi.Errhandler_free(&handler);
	return fatal;
}

int errors_raise(MPI_Comm comm)
{
	int code = code_for(last_error());

	/* Open MPI's own report has room for less, and can be lost as the job ends. */
	if (errors_are_fatal(comm))
		fprintf(stderr, "weir: %s\n", last_error());
	mpi.Comm_call_errhandler(comm, code);
	return code;
}
