// SPDX-License-Identifier: MIT
#include "mpi/requests.h"

#include <stdio.h>
#include <stdlib.h>

#include "mpi/comms.h"
#include "mpi/errors.h"
#include "mpi/summary.h"

/* A prime, since handles are small numbers in one MPI and aligned addresses in the other. */
#define BUCKETS 251

atomic_uint requests_count;

/* MPI calls forget() with its own locks held, so nothing calls MPI with this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct bucket {
	LIST_HEAD(, request) list;
	atomic_uint count;
} buckets[BUCKETS];

static struct bucket *bucket_of(MPI_Request handle)
{
	return &buckets[(uintptr_t)handle % BUCKETS];
}

static void remember(struct request *request, MPI_Request handle)
{
	request->handle = handle;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&bucket_of(handle)->list, request, link);
	bucket_of(handle)->count++;
	requests_count++;
	pthread_mutex_unlock(&lock);
}

/* This must come before MPI can give the handle to another thread. */
static void forget(struct request *request)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(request, link);
	bucket_of(request->handle)->count--;
	requests_count--;
	pthread_mutex_unlock(&lock);
}

static struct request *find(const MPI_Request *handle)
{
	struct request *request;

	/* Most of MPI's own handles find their bucket empty, and so need no lock. */
	if (!requests_count || !handle || !bucket_of(*handle)->count)
		return NULL;
	pthread_mutex_lock(&lock);
	for (request = LIST_FIRST(&bucket_of(*handle)->list);
	     request && request->handle != *handle;)
		request = LIST_NEXT(request, link);
	pthread_mutex_unlock(&lock);
	return request;
}

struct request *requests_find(MPI_Request handle)
{
	struct request *request = find(&handle);

	return request && request->channel ? request : NULL;
}

static bool is_persistent(const struct request *request)
{
	return request->operation.arguments.mode == PERSISTENT;
}

/* The program may free a datatype as soon as the call has returned. Reductions have no such types.
 */
static int datatypes_of(struct request *request, MPI_Datatype **datatypes)
{
	struct arguments *arguments = &request->operation.arguments;

	datatypes[0] = &arguments->received.datatype;
	datatypes[1] = &arguments->sent.datatype;
	if (request->channel && arguments->collective == ALLGATHER)
		return arguments->sent.start == MPI_IN_PLACE ? 1 : 2;
	return request->channel && arguments->collective == BCAST;
}

static struct request *new_request(const struct operation *operation, struct channel *channel)
{
	struct request *request = malloc(sizeof(*request));
	MPI_Datatype *datatypes[2];

	if (!request)
		return NULL;
	*request = (struct request){ .channel = channel, .operation = *operation };
	request->submission.operation = &request->operation;
	for (int i = datatypes_of(request, datatypes); i--;)
		types_hold(datatypes[i]);
	if (channel)
		channel_hold(channel);
	return request;
}

static void free_request(struct request *request)
{
	MPI_Datatype *datatypes[2];

	for (int i = datatypes_of(request, datatypes); i--;)
		types_release(*datatypes[i]);
	channel_release(request->channel);
	free(request);
}

/* To MPI it always succeeds, since MPI would give its error to the wrong communicator's handler. */
static int on_query(void *context, MPI_Status *status)
{
	(void)context;
	status->MPI_SOURCE = MPI_ANY_SOURCE;
	status->MPI_TAG = MPI_ANY_TAG;
	status->MPI_ERROR = MPI_SUCCESS;
	mpi.Status_set_cancelled(status, false);
	return mpi.Status_set_elements(status, MPI_BYTE, 0);
}

static int on_free(void *context)
{
	if (!is_persistent(context))
		forget(context);
	return MPI_SUCCESS;
}

/* A collective cannot be cancelled. */
static int on_cancel(void *context, int is_complete)
{
	(void)context, (void)is_complete;
	return MPI_SUCCESS;
}

/* A failure is this rank's alone, so it keeps the others from waiting. */
static int start(struct request *request)
{
	int err = operation_stage(&request->operation);

	if (!err &&
	    mpi.Grequest_start(on_query, on_free, on_cancel, request, &request->generalized))
		err = fail(ENOMEM, "MPI cannot make a request");
	if (err) {
		if (!request->channel->is_opening)
			weir_comm_abort(request->channel->weir);
		return operation_finish(&request->operation, err);
	}
	request->is_active = true;
	request->is_finished = false;
	channel_submit(request->channel, &request->submission);
	return 0;
}

int requests_begin(const struct operation *operation, struct channel *channel, MPI_Request *handle)
{
	struct request *request = new_request(operation, channel);
	int err = request ? start(request) : fail(ENOMEM, "out of memory");

	if (!err)
		remember(request, *handle = request->generalized);
	else if (request)
		free_request(request);
	return err;
}

int requests_keep(const struct operation *operation, struct channel *channel, MPI_Request handle)
{
	struct request *request = new_request(operation, channel);

	if (!request)
		return fail(ENOMEM, "out of memory");
	remember(request, handle);
	return 0;
}

bool request_advance(struct request *request, bool may_wait)
{
	struct submission *submission = &request->submission;

	if (request->is_finished || (!may_wait && !submission_is_done(submission)))
		return request->is_finished;
	submission->err = operation_finish(&request->operation, submission_wait(submission));
	if (submission->err)
		snprintf(submission->sentence, sizeof(submission->sentence), "%s", last_error());
	mpi.Grequest_complete(request->generalized);
	return request->is_finished = true;
}

int request_end(struct request *request, MPI_Request *handle)
{
	/* The error handler may free a persistent request. */
	const bool stays = is_persistent(request);
	int code = MPI_SUCCESS;

	request->is_active = false;
	if (stays)
		*handle = request->handle;
	if (request->submission.err) {
		set_error("%s", request->submission.sentence);
		code = errors_raise(request->channel->comm);
	}
	if (!stays)
		free_request(request);
	return code;
}

static int refuse_as_active(const struct request *request)
{
	mpi.Comm_call_errhandler(request->channel->comm, MPI_ERR_REQUEST);
	return MPI_ERR_REQUEST;
}

static int start_any(MPI_Request *handle)
{
	struct request *request = find(handle);

	if (request && request->is_active)
		return refuse_as_active(request);
	if (request)
		summary_count(&request->operation.arguments, request->channel);
	if (!request || !request->channel)
		return mpi.Start(handle);
	request->starts++;
	return start(request) ? errors_raise(request->channel->comm) : MPI_SUCCESS;
}

int MPI_Start(MPI_Request *request)
{
	library_load();
	return requests_count ? start_any(request) : mpi.Start(request);
}

int MPI_Startall(int count, MPI_Request array_of_requests[])
{
	int code = MPI_SUCCESS;

	library_load();
	if (!requests_count || count < 0 || !array_of_requests)
		return mpi.Startall(count, array_of_requests);
	for (int i = 0; code == MPI_SUCCESS && i < count; i++)
		code = start_any(&array_of_requests[i]);
	return code;
}

int MPI_Request_free(MPI_Request *request)
{
	struct request *own = find(request);

	library_load();
	if (own && own->is_active)
		return refuse_as_active(own);
	if (own && own->channel)
		comms_count_life(own->starts);
	if (own) {
		forget(own);
		free_request(own);
	}
	return mpi.Request_free(request);
}

REPLACE_PMPI_TOO(MPI_Start);
REPLACE_PMPI_TOO(MPI_Startall);
REPLACE_PMPI_TOO(MPI_Request_free);
