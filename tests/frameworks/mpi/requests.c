// SPDX-License-Identifier: MIT
/* Non-blocking and persistent collectives, among MPI's own requests. */
#include "frameworks/mpi/cases.h"

/* GCC takes MPICH's MPI_STATUSES_IGNORE, which is the address 1, for an array that is too short. */
#pragma GCC diagnostic ignored \
	"-Wstringop-overflow" /* NOLINT(clang-diagnostic-unknown-warning-option) */

/* Enough for Weir to take a broadcast and a reduce. */
#define COUNT	   ((int)(EAGER_BYTES / sizeof(int)) + 1)
#define MOST_RANKS 4
#define BYTES	   (sizeof(int) * COUNT * MOST_RANKS)

/* Calls MPI's own blocking function, or makes a request with the one under test. */
#define CALL(name, iname, ...)                                      \
	(mode == BLOCKING     ? OWN(MPI_##name)(__VA_ARGS__) :      \
	 mode == NON_BLOCKING ? MPI_##iname(__VA_ARGS__, request) : \
				INIT(name)(__VA_ARGS__, MPI_INFO_NULL, request))

static int call(enum mode mode, enum collective collective, const int *in, int *out, MPI_Comm comm,
		MPI_Request *request)
{
	static const int counts[MOST_RANKS] = { COUNT, COUNT, COUNT, COUNT };

	switch (collective) {
	case ALLREDUCE:
		return CALL(Allreduce, Iallreduce, in, out, COUNT, MPI_INT, MPI_BXOR, comm);
	case REDUCE:
		return CALL(Reduce, Ireduce, in, out, COUNT, MPI_INT, MPI_MAX, 0, comm);
	case REDUCE_SCATTER_BLOCK:
		return CALL(Reduce_scatter_block, Ireduce_scatter_block, in, out, COUNT, MPI_INT,
			    MPI_MIN, comm);
	case REDUCE_SCATTER:
		return CALL(Reduce_scatter, Ireduce_scatter, in, out, counts, MPI_INT, MPI_BOR,
			    comm);
	case ALLGATHER:
		return CALL(Allgather, Iallgather, in, COUNT, MPI_INT, out, COUNT, MPI_INT, comm);
	case BCAST:
		return CALL(Bcast, Ibcast, out, COUNT, MPI_INT, 1, comm);
	default:
		return CALL(Barrier, Ibarrier, comm);
	}
}

static enum carrier carrier_of(enum mode mode, enum collective collective)
{
#ifdef OPEN_MPI
	if (mode == NON_BLOCKING && collective == REDUCE_SCATTER)
		return BY_MPI;
#endif
	(void)mode, (void)collective;
	return BY_WEIR;
}

/* Odd ranks start the persistent ones in the opposite order, as MPI allows. */
static void try_all_at_once(MPI_Comm comm, enum mode mode)
{
	const int rank = rank_in(comm);
	int *in = new_noise(BYTES, rank), *got[COLLECTIVES], *wanted[COLLECTIVES];
	MPI_Request requests[COLLECTIVES];

	for (int i = 0; i < COLLECTIVES; i++) {
		wanted[i] = new_noise(BYTES, 10 + rank);
		got[i] = memcpy(malloc(BYTES), wanted[i], BYTES);
		call(mode, i, in, got[i], comm,
		     &requests[mode == PERSISTENT && rank % 2 ? COLLECTIVES - 1 - i : i]);
	}
	for (int start = 0; start < (mode == PERSISTENT ? 2 : 1); start++) {
		if (mode == PERSISTENT) {
			in[0] += 1 + rank;
			MPI_Startall(COLLECTIVES, requests);
		}
		MPI_Waitall(COLLECTIVES, requests, MPI_STATUSES_IGNORE);
		for (int i = 0; i < COLLECTIVES; i++) {
			call(BLOCKING, i, in, wanted[i], comm, NULL);
			check(!memcmp(got[i], wanted[i], BYTES),
			      "collective %d is wrong in mode %d", i, mode);
			expect_in(mode, i, carrier_of(mode, i));
		}
	}
	for (int i = 0; i < COLLECTIVES; i++) {
		if (mode == PERSISTENT)
			MPI_Request_free(&requests[i]);
		check(requests[i] == MPI_REQUEST_NULL, "a request is left");
		free(got[i]);
		free(wanted[i]);
	}
	free(in);
}

void exercise_requests(MPI_Comm comm)
{
	try_all_at_once(comm, NON_BLOCKING);
	try_all_at_once(comm, PERSISTENT);
}

enum way {
	WAIT,
	WAITALL,
	WAITANY,
	WAITSOME,
	TEST,
	TESTALL,
	TESTANY,
	TESTSOME,
	GET_STATUS,
#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
#define HAS_GET_STATUS_ALL
	GET_STATUS_ALL,
#endif
	WAYS
};

enum {
	RECEIVE,
	WEIRS,
	WEIRS_PERSISTENT,
	MPIS,
	SEND,
	ACTIVE
};

/* Tries to end requests, of which so many have ended before. Returns how many more have. */
static int end_some(enum way way, MPI_Request *requests, int ended, MPI_Status *statuses)
{
	int flag = true, count, index, indices[ACTIVE + 1];
	MPI_Status some[ACTIVE + 1];

	switch (way) {
	case WAIT:
		MPI_Wait(&requests[ended], &statuses[ended]);
		return 1;
	case WAITALL:
		MPI_Waitall(ACTIVE + 1, requests, statuses);
		return ACTIVE;
	case TEST:
		MPI_Test(&requests[ended], &flag, &statuses[ended]);
		return flag;
	case TESTALL:
		MPI_Testall(ACTIVE + 1, requests, &flag, statuses);
		return flag * ACTIVE;
	case GET_STATUS:
		MPI_Request_get_status(requests[ended], &flag, &statuses[ended]);
		return flag;
#ifdef HAS_GET_STATUS_ALL
	case GET_STATUS_ALL:
		MPI_Request_get_status_all(ACTIVE + 1, requests, &flag, statuses);
		return flag * ACTIVE;
#endif
	case WAITANY:
	case TESTANY:
		if (way == WAITANY)
			MPI_Waitany(ACTIVE + 1, requests, &index, some);
		else
			MPI_Testany(ACTIVE + 1, requests, &index, &flag, some);
		count = flag;
		indices[0] = index;
		break;
	default:
		(way == WAITSOME ? MPI_Waitsome : MPI_Testsome)(ACTIVE + 1, requests, &count,
								indices, some);
	}
	check(count >= 0 && (!count || indices[0] >= 0), "way %d found no active request", way);
	for (int i = 0; i < count; i++)
		statuses[indices[i]] = some[i];
	return count;
}

CASE(ways_to_wait)
{
	const int rank = rank_in(WORLD), size = size_of(WORLD), before = (rank + size - 1) % size;
	MPI_Request requests[ACTIVE + 1], persistent;
	MPI_Status statuses[ACTIVE + 1];
	int in, out[ACTIVE];

	INIT(Allreduce)
	(&in, &out[WEIRS_PERSISTENT], 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &persistent);
	for (int way = 0; way < WAYS; way++) {
		in = rank ? 1 : way + 2;
		requests[WEIRS_PERSISTENT] = persistent;
		requests[ACTIVE] = MPI_REQUEST_NULL;
		MPI_Irecv(&out[RECEIVE], 1, MPI_INT, before, way, WORLD, &requests[RECEIVE]);
		MPI_Iallreduce(&in, &out[WEIRS], 1, MPI_INT, MPI_SUM, WORLD, &requests[WEIRS]);
		MPI_Start(&requests[WEIRS_PERSISTENT]);
		MPI_Iallreduce(&in, &out[MPIS], 1, MPI_INT, MPI_PROD, WORLD, &requests[MPIS]);
		MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % size, way, WORLD, &requests[SEND]);
		for (int ended = 0; ended < ACTIVE;)
			ended += end_some(way, requests, ended, statuses);
		check(out[RECEIVE] == before && statuses[RECEIVE].MPI_TAG == way &&
			      out[WEIRS] == way + 1 + size && out[WEIRS_PERSISTENT] == way + 2 &&
			      out[MPIS] == way + 2,
		      "a result is wrong in way %d", way);
		check(requests[WEIRS_PERSISTENT] == persistent &&
			      (requests[WEIRS] == MPI_REQUEST_NULL) == (way < GET_STATUS),
		      "a handle is wrong in way %d", way);
		MPI_Waitall(ACTIVE, requests, MPI_STATUSES_IGNORE);
		expect_in(NON_BLOCKING, ALLREDUCE, BY_WEIR);
		expect_in(NON_BLOCKING, ALLREDUCE, BY_MPI);
		expect_in(PERSISTENT, ALLREDUCE, BY_WEIR);
	}
	MPI_Request_free(&persistent);
}

/*
 * Rank 0 starts the first calls of three communicators, frees them and a datatype, and then stays
 * in a receive. The others start only after that, in another order, and must end them without its
 * help.
 */
CASE(requests_move_alone)
{
	enum {
		COMMS = 3
	};
	const int rank = rank_in(WORLD), size = size_of(WORLD);
	int in[COMMS], out[COMMS][2 * MOST_RANKS] = { 0 };
	MPI_Request requests[COMMS];
	MPI_Comm comms[COMMS];
	MPI_Datatype spaced;

	MPI_Comm_dup(WORLD, &comms[0]);
	MPI_Comm_split(WORLD, 0, 0, &comms[1]);
	MPI_Comm_dup(comms[1], &comms[2]);
	MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
	MPI_Type_commit(&spaced);
	if (rank)
		MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
	for (int turn = 0; turn < COMMS; turn++) {
		const int i = (turn + rank) % COMMS;

		in[i] = 10 * i + rank;
		MPI_Iallgather(&in[i], 1, MPI_INT, out[i], 1, spaced, comms[i], &requests[i]);
		expect_in(NON_BLOCKING, ALLGATHER, BY_WEIR);
	}
	MPI_Type_free(&spaced);
	for (int i = 0; i < COMMS; i++)
		MPI_Comm_free(&comms[i]);
	for (int other = 1; !rank && other < size; other++)
		MPI_Send(NULL, 0, MPI_INT, other, 0, WORLD);
	if (rank == 0)
		MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
	if (rank == 1)
		MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
	for (int i = 0; i < COMMS; i++)
		for (int at = 0; at < 2 * size; at++)
			check(out[i][at] == (at % 2 ? 0 : 10 * i + at / 2), "allgather %d is wrong",
			      i);
}

CASE(requests)
{
	exercise_requests(WORLD);
}

#if MPI_VERSION >= 4
CASE(large_counts)
{
	const int rank = rank_in(WORLD), size = size_of(WORLD);
	const MPI_Count ones[MOST_RANKS] = { 1, 1, 1, 1 };
	int in[MOST_RANKS] = { 1, 2, 3, 4 }, sum, part, highest, all[MOST_RANKS];
	MPI_Request requests[2];
	MPI_Datatype one;

	MPI_Type_contiguous_c(1, MPI_INT, &one);
	MPI_Type_commit(&one);
	MPI_Allreduce_c(in, &sum, 1, MPI_INT, MPI_SUM, WORLD);
	MPI_Reduce_scatter_c(in, &part, ones, MPI_INT, MPI_SUM, WORLD);
	MPI_Iallgather_c(&rank, 1, one, all, 1, one, WORLD, &requests[0]);
	MPI_Allreduce_init_c(&rank, &highest, 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL,
			     &requests[1]);
	MPI_Start(&requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	MPI_Request_free(&requests[1]);
	MPI_Type_free(&one);
	check(sum == size && part == (rank + 1) * size && all[size - 1] == size - 1 &&
		      highest == size - 1,
	      "a result with large counts is wrong");
	expect(ALLREDUCE, BY_WEIR);
	expect(REDUCE_SCATTER, BY_WEIR);
	expect_in(NON_BLOCKING, ALLGATHER, BY_WEIR);
	expect_in(PERSISTENT, ALLREDUCE, BY_WEIR);
}
#endif
