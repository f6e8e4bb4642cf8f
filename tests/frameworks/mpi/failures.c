// SPDX-License-Identifier: MIT
/* Weir's failures reach the communicator's error handler. Each rank prints what it was told. */
#include "frameworks/mpi/cases.h"

static struct {
	MPI_Comm comm;
	int code;
} handled;

static void remember(MPI_Comm *comm, int *code, ...)
{
	handled.comm = *comm;
	handled.code = *code;
}

static void catch_errors(MPI_Comm comm)
{
	MPI_Errhandler handler;

	MPI_Comm_create_errhandler(remember, &handler);
	MPI_Comm_set_errhandler(comm, handler);
	MPI_Errhandler_free(&handler);
}

static void report(MPI_Comm comm, int code)
{
	char text[MPI_MAX_ERROR_STRING];
	int class, length;

	check(code != MPI_SUCCESS, "a call did not fail");
	check(handled.comm == comm && handled.code == code, "the handler was not called");
	handled.code = MPI_SUCCESS;
	MPI_Error_class(code, &class);
#ifdef OPEN_MPI
	check(class == MPI_ERR_OTHER, "an error's class is %d", class);
#else
	check(class > MPI_ERR_LASTCODE, "an error's class is %d", class);
#endif
	MPI_Error_string(code, text, &length);
	printf("error %s\n", text);
}

static int mismatch(MPI_Comm comm)
{
	int values[2] = { 0 };

	return MPI_Allreduce(MPI_IN_PLACE, values, rank_in(comm) ? 1 : 2, MPI_INT, MPI_SUM, comm);
}

CASE(mismatch)
{
	MPI_Comm copy;

	MPI_Comm_dup(WORLD, &copy);
	catch_errors(copy);
	report(copy, mismatch(copy));
	expect(ALLREDUCE, BY_WEIR);
	exercise(copy, BY_WEIR);
	MPI_Comm_free(&copy);
}

/* The error comes when the request ends, to the handler of its own communicator. */
CASE(mismatch_in_request)
{
	int values[2] = { 0 }, count = rank_in(WORLD) ? 1 : 2, code;
	MPI_Request requests[2];
	MPI_Status statuses[2];
	MPI_Comm copy;

	MPI_Comm_dup(WORLD, &copy);
	catch_errors(copy);
	MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, copy, &requests[0]);
	report(copy, MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
	MPI_Ibarrier(copy, &requests[0]);
	INIT(Allreduce)
	(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, copy, MPI_INFO_NULL, &requests[1]);
	MPI_Start(&requests[1]);
	check(MPI_Start(&requests[1]) == MPI_ERR_REQUEST &&
		      MPI_Request_free(&requests[1]) == MPI_ERR_REQUEST,
	      "an active request was started or freed");
	code = MPI_Waitall(2, requests, statuses);
	check(code == MPI_ERR_IN_STATUS && statuses[0].MPI_ERROR == MPI_SUCCESS,
	      "the statuses are wrong");
	report(copy, statuses[1].MPI_ERROR);
	MPI_Request_free(&requests[1]);
	expect_in(NON_BLOCKING, ALLREDUCE, BY_WEIR);
	expect_in(NON_BLOCKING, BARRIER, BY_WEIR);
	expect_in(PERSISTENT, ALLREDUCE, BY_WEIR);
	MPI_Comm_free(&copy);
}

CASE(fatal_mismatch)
{
	mismatch(WORLD);
	check(false, "the program outlived a fatal error");
}

CASE(refused_subset)
{
	MPI_Comm copy;

	MPI_Comm_dup(WORLD, &copy);
	catch_errors(copy);
	pause_for_test();
	report(copy, MPI_Barrier(copy));
	report(copy, MPI_Barrier(copy));
	exercise(WORLD, BY_WEIR);
}

CASE(lost_job)
{
	catch_errors(WORLD);
	pause_for_test();
	for (int i = 0; i < 2; i++) {
		report(WORLD, MPI_Barrier(WORLD));
		expect(BARRIER, BY_WEIR);
	}
}

/* The last rank never comes. */
CASE(late_rank)
{
	catch_errors(WORLD);
	if (rank_in(WORLD) < size_of(WORLD) - 1) {
		report(WORLD, MPI_Barrier(WORLD));
		expect(BARRIER, BY_WEIR);
	}
	OWN(MPI_Barrier)(WORLD);
}
