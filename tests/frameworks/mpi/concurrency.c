// SPDX-License-Identifier: MIT
/* Collectives beside other work: MPI's own messages, and other threads. */
#include <pthread.h>

#include "frameworks/mpi/cases.h"

/* Far more than MPI sends without the receiver's answer, or a socket holds. */
#define MESSAGE_BYTES (16 << 20)
#define THREADS	      3

static char message[MESSAGE_BYTES];

/* Rank 1 comes to the collective only once rank 0, which is in it, has finished sending. */
static void send_across(MPI_Comm comm, enum collective collective)
{
	int rank = rank_in(comm);
	MPI_Request request;

	message[MESSAGE_BYTES - 1] = (char)(rank == 0);
	if (rank == 0)
		MPI_Isend(message, MESSAGE_BYTES, MPI_CHAR, 1, 0, comm, &request);
	if (rank == 1)
		MPI_Recv(message, MESSAGE_BYTES, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
	if (collective == BARRIER) {
		MPI_Barrier(comm);
		expect(BARRIER, BY_WEIR);
	} else {
		check_sum(comm, 1, BY_WEIR);
	}
	if (rank == 0)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(rank > 1 || message[MESSAGE_BYTES - 1], "the message did not arrive");
}

/* The other way round: the rank in the collective has to acknowledge a send. */
static void receive_across(void)
{
	int rank = rank_in(WORLD);
	MPI_Request request;

	if (rank == 0)
		MPI_Irecv(message, 1, MPI_CHAR, 1, 0, WORLD, &request);
	if (rank == 1) {
		sleep_ms(50);
		MPI_Ssend(message, 1, MPI_CHAR, 0, 0, WORLD);
	}
	check_sum(WORLD, 2, BY_WEIR);
	if (rank == 0)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(pending_sends)
{
	MPI_Comm copy;

	send_across(WORLD, BARRIER);
	send_across(WORLD, ALLREDUCE);
	receive_across();
	MPI_Comm_dup(WORLD, &copy);
	send_across(copy, BARRIER);
	send_across(copy, BARRIER);
	MPI_Comm_free(&copy);
}

/* Against the standard, but it runs on Open MPI: rank 1 comes only once rank 0 has left. */
CASE(early_returns)
{
	int rank = rank_in(WORLD), value = rank + 1, sum = 0, size = size_of(WORLD);

	if (rank == 1)
		MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 1, WORLD);
	MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
	if (rank == 0)
		MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
	expect(REDUCE, BY_MPI);
	expect(BCAST, BY_MPI);
	check(value == 1 && (rank != 1 || sum == size * (size + 1) / 2), "a result is wrong");
}

struct worker {
	pthread_t thread;
	MPI_Comm comm;
	int number;
};

static void *work(void *argument)
{
	struct worker *worker = argument;

	/* The ranks come to the communicators in different orders. */
	sleep_ms((worker->number + rank_in(WORLD)) % THREADS * 5);
	for (int i = 0; i < 100; i++)
		check_sum(worker->comm, 1000 * worker->number + i, BY_WEIR);
	exercise(worker->comm, BY_WEIR);
	exercise_requests(worker->comm);
	MPI_Comm_free(&worker->comm);
	return NULL;
}

/* All the communicators have the same ranks, and are opened at once. */
CASE(threads)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		workers[i].number = i;
		MPI_Comm_dup(WORLD, &workers[i].comm);
	}
	for (int i = 0; i < THREADS; i++)
		check(!pthread_create(&workers[i].thread, NULL, work, &workers[i]), "no thread");
	send_across(WORLD, ALLREDUCE);
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);
}
