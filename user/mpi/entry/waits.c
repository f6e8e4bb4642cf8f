// SPDX-License-Identifier: MIT
/*
 * The functions that wait for requests and test them. Each puts the generalized requests in the
 * places of Weir's, completes those that are done, and has MPI's own function do the rest.
 */
#include <sched.h>
#include <stdlib.h>

#include "mpi/errors.h"
#include "mpi/progress.h"
#include "mpi/requests.h"

#define FEW_REQUESTS 16

/* The requests of one call. */
struct batch {
	int count;
	MPI_Request *handles;
	struct request **own; /* for each handle, or NULL where it is MPI's */
	bool has_others;
	struct request *few[FEW_REQUESTS];
};

/* Where a call that can end several requests says which it did, and how. */
struct outcomes {
	MPI_Status *statuses;
	const int *count, *indices; /* NULL if all have ended */
};

static bool gather(struct batch *batch, int count, MPI_Request *handles)
{
	batch->count = count;
	batch->handles = handles;
	batch->own = NULL;
	batch->has_others = false;
	for (int i = 0; handles && i < count; i++) {
		struct request *request = requests_find(handles[i]);

		batch->has_others |= !request && handles[i] != MPI_REQUEST_NULL;
		if (!request)
			continue;
		if (!batch->own)
			batch->own = count <= FEW_REQUESTS ?
					     memset(batch->few, 0, sizeof(batch->few)) :
					     calloc(count, sizeof(struct request *));
		if (!batch->own) {
			/* MPI alone would wait for ever, or take a persistent request for done. */
			set_error("out of memory");
			mpi.Abort(MPI_COMM_WORLD, errors_raise(MPI_COMM_WORLD));
			abort();
		}
		batch->own[i] = request;
		/* MPICH 4.0 would wait for ever for a persistent collective that it never started.
		 */
		handles[i] = request->is_active ? request->generalized : MPI_REQUEST_NULL;
	}
	return batch->own;
}

/* Returns whether any is Weir's. Then batch_close() must follow. */
static inline bool batch_open(struct batch *batch, int count, MPI_Request *handles)
{
	library_load();
	return requests_count && gather(batch, count, handles);
}

/* Returns whether all of Weir's are done. */
static bool batch_advance(const struct batch *batch, bool may_wait)
{
	bool are_done = true;

	for (int i = 0; i < batch->count; i++)
		if (batch->own[i] && batch->own[i]->is_active)
			are_done &= request_advance(batch->own[i], may_wait);
	return are_done;
}

/* Waiting in libweir is quicker, but polls MPI too seldom for MPI's own requests. */
static void batch_wait(const struct batch *batch)
{
	while (!batch_advance(batch, !batch->has_others))
		progress_yield();
}

/* Gives a request's failure to its status. MPI has left the others' alone unless one of its own
 * failed. */
static int report(const struct batch *batch, const struct outcomes *outcomes, int code, int index,
		  int failure)
{
	const int count = outcomes->count ? *outcomes->count : batch->count;

	for (int i = 0; outcomes->statuses != MPI_STATUSES_IGNORE && i < count; i++)
		if ((outcomes->indices ? outcomes->indices[i] : i) == index)
			outcomes->statuses[i].MPI_ERROR = failure;
		else if (code == MPI_SUCCESS)
			outcomes->statuses[i].MPI_ERROR = MPI_SUCCESS;
	return MPI_ERR_IN_STATUS;
}

/* Takes the code of MPI's function, and gives the call's. outcomes is NULL if it ends at most one.
 */
static int batch_close(struct batch *batch, int code, const struct outcomes *outcomes)
{
	for (int i = 0; i < batch->count; i++) {
		int failure = MPI_SUCCESS;

		if (batch->own[i] && batch->own[i]->is_active &&
		    batch->handles[i] == MPI_REQUEST_NULL)
			failure = request_end(batch->own[i], &batch->handles[i]);
		else if (batch->own[i])
			batch->handles[i] = batch->own[i]->handle;
		if (failure != MPI_SUCCESS)
			code = outcomes ? report(batch, outcomes, code, i, failure) : failure;
	}
	if (batch->own != batch->few)
		free(batch->own);
	return code;
}

/* The two MPIs name these functions' parameters differently. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
	struct batch batch;

	if (!batch_open(&batch, 1, request))
		return mpi.Wait(request, status);
	batch_wait(&batch);
	return batch_close(&batch, mpi.Wait(request, status), NULL);
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status statuses[])
{
	struct batch batch;

	if (!batch_open(&batch, count, requests))
		return mpi.Waitall(count, requests, statuses);
	batch_wait(&batch);
	return batch_close(&batch, mpi.Waitall(count, requests, statuses),
			   &(struct outcomes){ .statuses = statuses });
}

int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
	struct batch batch;
	int code, is_done;

	if (!batch_open(&batch, count, requests))
		return mpi.Waitany(count, requests, index, status);
	for (;; progress_yield()) {
		batch_advance(&batch, count == 1);
		code = mpi.Testany(count, requests, index, &is_done, status);
		if (code != MPI_SUCCESS || is_done)
			return batch_close(&batch, code, NULL);
	}
}

int MPI_Waitsome(int count, MPI_Request requests[], int *ended, int indices[],
		 MPI_Status statuses[])
{
	struct batch batch;
	int code;

	if (!batch_open(&batch, count, requests))
		return mpi.Waitsome(count, requests, ended, indices, statuses);
	for (;; progress_yield()) {
		batch_advance(&batch, count == 1);
		code = mpi.Testsome(count, requests, ended, indices, statuses);
		if (code != MPI_SUCCESS || *ended)
			return batch_close(&batch, code,
					   &(struct outcomes){ statuses, ended, indices });
	}
}

/* A program that tests in a loop may share its core with libweir's thread, which must get to run.
 */
static bool batch_test(struct batch *batch, int count, MPI_Request *handles)
{
	if (!batch_open(batch, count, handles))
		return false;
	if (!batch_advance(batch, false))
		sched_yield();
	return true;
}

int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
	struct batch batch;

	if (!batch_test(&batch, 1, request))
		return mpi.Test(request, flag, status);
	return batch_close(&batch, mpi.Test(request, flag, status), NULL);
}

int MPI_Testall(int count, MPI_Request requests[], int *flag, MPI_Status statuses[])
{
	struct batch batch;

	if (!batch_test(&batch, count, requests))
		return mpi.Testall(count, requests, flag, statuses);
	return batch_close(&batch, mpi.Testall(count, requests, flag, statuses),
			   &(struct outcomes){ .statuses = statuses });
}

int MPI_Testany(int count, MPI_Request requests[], int *index, int *flag, MPI_Status *status)
{
	struct batch batch;

	if (!batch_test(&batch, count, requests))
		return mpi.Testany(count, requests, index, flag, status);
	return batch_close(&batch, mpi.Testany(count, requests, index, flag, status), NULL);
}

int MPI_Testsome(int count, MPI_Request requests[], int *ended, int indices[],
		 MPI_Status statuses[])
{
	struct batch batch;

	if (!batch_test(&batch, count, requests))
		return mpi.Testsome(count, requests, ended, indices, statuses);
	return batch_close(&batch, mpi.Testsome(count, requests, ended, indices, statuses),
			   &(struct outcomes){ statuses, ended, indices });
}

int MPI_Request_get_status(MPI_Request request, int *flag, MPI_Status *status)
{
	struct batch batch;

	if (!batch_test(&batch, 1, &request))
		return mpi.Request_get_status(request, flag, status);
	return batch_close(&batch, mpi.Request_get_status(request, flag, status), NULL);
}

#if HAS_LARGE_COUNTS
/*
 * These came with MPI 4.1, so the program's MPI may have them though the header does not. Their
 * array is const in some headers, and may not be written, so MPI gets a copy.
 */
#define GET_STATUSES(name, parameters, ...)                                                       \
	int get_##name parameters __asm__("MPI_Request_get_" #name);                              \
	int get_##name parameters                                                                 \
	{                                                                                         \
		typeof(get_##name) *own = library_function("MPI_Request_get_" #name);             \
		MPI_Request *copy =                                                               \
			count > 0 && requests ? calloc(count, sizeof(MPI_Request)) : NULL;        \
		struct batch batch;                                                               \
		int code;                                                                         \
                                                                                                  \
		if (!own || (!copy && count > 0 && requests))                                     \
			code = own ? MPI_ERR_NO_MEM : MPI_ERR_UNSUPPORTED_OPERATION;              \
		else if (copy && batch_test(&batch, count,                                        \
					    memcpy(copy, requests, count * sizeof(MPI_Request)))) \
			code = batch_close(&batch, own(count, copy, __VA_ARGS__), NULL);          \
		else                                                                              \
			code = own(count, requests, __VA_ARGS__);                                 \
		free(copy);                                                                       \
		return code;                                                                      \
	}                                                                                         \
	extern typeof(get_##name) profiled_##name __asm__("PMPI_Request_get_" #name)              \
		__attribute__((alias("MPI_Request_get_" #name)))

GET_STATUSES(status_all, (int count, const MPI_Request *requests, int *flag, MPI_Status *statuses),
	     flag, statuses);
GET_STATUSES(status_any,
	     (int count, const MPI_Request *requests, int *index, int *flag, MPI_Status *status),
	     index, flag, status);
GET_STATUSES(status_some,
	     (int count, const MPI_Request *requests, int *ended, int *indices,
	      MPI_Status *statuses),
	     ended, indices, statuses);
#endif
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

REPLACE_PMPI_TOO(MPI_Wait);
REPLACE_PMPI_TOO(MPI_Waitall);
REPLACE_PMPI_TOO(MPI_Waitany);
REPLACE_PMPI_TOO(MPI_Waitsome);
REPLACE_PMPI_TOO(MPI_Test);
REPLACE_PMPI_TOO(MPI_Testall);
REPLACE_PMPI_TOO(MPI_Testany);
REPLACE_PMPI_TOO(MPI_Testsome);
REPLACE_PMPI_TOO(MPI_Request_get_status);
