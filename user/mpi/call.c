// SPDX-License-Identifier: MIT
#include "mpi/call.h"

#include <stdlib.h>

#include "common/error.h"
#include "mpi/comms.h"
#include "mpi/errors.h"
#include "mpi/progress.h"

bool call_begin(struct mpi_call *call, enum collective collective, MPI_Comm comm)
{
	*call = (struct mpi_call){ .collective = collective, .comm = comm };
	if (!library_load() || !comms_eligible(comm))
		return false;
	mpi.Comm_rank(comm, &call->rank);
	mpi.Comm_size(comm, &call->size);
	return true;
}

bool call_take(struct mpi_call *call, bool suitable)
{
	if (suitable)
		call->err = comms_find(call->comm, &call->weir);
	if (!call->err)
		summary_count(call->collective, call->weir);
	return call->weir || call->err;
}

bool call_hand_over(const struct mpi_call *call)
{
	if (!call->err)
		progress_hand_over();
	return !call->err;
}

void call_take_back(struct mpi_call *call, int err)
{
	progress_take_back();
	call->err = err;
}

void *call_alloc(struct mpi_call *call, size_t bytes)
{
	void *memory = call->err ? NULL : malloc(bytes);

	if (!memory && !call->err)
		call_abort(call, fail(ENOMEM, "no memory for a copy of %zu bytes", bytes));
	return memory;
}

void call_abort(struct mpi_call *call, int err)
{
	call->err = err;
	weir_comm_abort(call->weir);
}

int call_end(const struct mpi_call *call)
{
	return call->err ? errors_raise(call->comm) : MPI_SUCCESS;
}
