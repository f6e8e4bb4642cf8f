// SPDX-License-Identifier: MIT
/*
 * Usage: mpi-sweep MOST_BYTES
 * With Weir preloaded, times each collective at each size through the preload and by MPI's own
 * function, in turns, and prints a line of JSON for each. In one process, both meet the same
 * connections, memory and placing on cores, which differ between launches by more than 5%.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"

/* The sizes lie between those at which the library holds its trial. */
#define LEAST_BYTES 8
#define SIZE_FACTOR 16
#define SAMPLE_NS   (2 * NS_PER_MS)
/* A case ends after both so many samples and so much time. */
#define LEAST_SAMPLES 3
#define MOST_SAMPLES  25
#define CASE_NS	      (60 * NS_PER_MS)

#define FUNCTIONS(X)            \
	X(Allreduce)            \
	X(Reduce)               \
	X(Reduce_scatter_block) \
	X(Allgather) X(Bcast) X(Barrier) X(Iallreduce) X(Wait) X(Comm_dup) X(Comm_free)
#define MEMBER(name)	typeof(MPI_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define PRELOADED(name) .name = MPI_##name,
#define FIND_OWN(name)	own.name = dlsym(library, "MPI_" #name);

static struct functions {
	FUNCTIONS(MEMBER)
} own, preloaded = { FUNCTIONS(PRELOADED) };

enum work {
	ALLREDUCE,
	DOUBLES,
	REDUCE,
	REDUCE_SCATTER,
	ALLGATHER,
	BCAST,
	IALLREDUCE,
	SHORT_LIVED,
	BARRIER,
	WORKS
};

static const char *const names[WORKS] = { "allreduce",
					  "allreduce of doubles",
					  "reduce",
					  "reduce-scatter",
					  "allgather",
					  "broadcast",
					  "non-blocking allreduce",
					  "allreduce on a new communicator",
					  "barrier" };

static float *in, *out;
static int rank, size;

static void call(const struct functions *mpi, enum work work, int count)
{
	const int part = MAX(count / size, 1);
	MPI_Comm comm = MPI_COMM_WORLD;
	MPI_Request request;

	switch (work) {
	case ALLREDUCE:
		mpi->Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, comm);
		break;
	case DOUBLES:
		mpi->Allreduce(in, out, count / 2, MPI_DOUBLE, MPI_SUM, comm);
		break;
	case REDUCE:
		mpi->Reduce(in, out, count, MPI_FLOAT, MPI_SUM, 0, comm);
		break;
	case REDUCE_SCATTER:
		mpi->Reduce_scatter_block(in, out, part, MPI_FLOAT, MPI_SUM, comm);
		break;
	case ALLGATHER:
		mpi->Allgather(in, part, MPI_FLOAT, out, part, MPI_FLOAT, comm);
		break;
	case BCAST:
		mpi->Bcast(in, count, MPI_FLOAT, 0, comm);
		break;
	case IALLREDUCE:
		mpi->Iallreduce(in, out, count, MPI_FLOAT, MPI_SUM, comm, &request);
		mpi->Wait(&request, MPI_STATUS_IGNORE);
		break;
	case SHORT_LIVED:
		mpi->Comm_dup(MPI_COMM_WORLD, &comm);
		mpi->Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, comm);
		mpi->Comm_free(&comm);
		break;
	default:
		mpi->Barrier(comm);
	}
}

/* The nanoseconds of a call, on the slowest rank. */
static double sample(const struct functions *mpi, enum work work, int count, int calls)
{
	const uint64_t start = now_ns();
	double ns;

	for (int i = 0; i < calls; i++)
		call(mpi, work, count);
	ns = (double)(now_ns() - start) / calls;
	own.Allreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return ns;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count)
{
	qsort(values, count, sizeof(*values), compare);
	return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

static void measure(enum work work, long bytes)
{
	const int count = (int)(bytes / sizeof(float));
	double plain[MOST_SAMPLES], ratios[MOST_SAMPLES], spent = 0;
	int calls = 1, samples;

	while (calls * sample(&own, work, count, calls) < (double)SAMPLE_NS / 2)
		calls *= 2;
	for (samples = 0; samples < MOST_SAMPLES && (samples < LEAST_SAMPLES || spent < CASE_NS);
	     samples++) {
		double ns[2];

		/* Each goes first in turn. */
		for (int i = samples; i < samples + 2; i++)
			ns[i % 2] = sample(i % 2 ? &preloaded : &own, work, count, calls);
		plain[samples] = ns[0];
		ratios[samples] = ns[1] / ns[0];
		spent += calls * (ns[0] + ns[1]);
	}
	if (rank == 0)
		printf("{\"call\": \"%s\", \"bytes\": %ld, \"plain_us\": [%g], \"ratio\": [%g]}\n",
		       names[work], work == BARRIER ? 0 : bytes, median(plain, samples) / NS_PER_US,
		       median(ratios, samples));
}

int main(int argc, char **argv)
{
	const long most_bytes = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	const uint64_t start = now_ns();
	void *library;
	Dl_info file;
	size_t count;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (rank == 0)
		printf("{\"call\": \"MPI_Init\", \"seconds\": [%g]}\n",
		       (double)(now_ns() - start) / NS_PER_S);
	dladdr(dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &file);
	library = dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	FUNCTIONS(FIND_OWN)
	count = most_bytes / sizeof(float) + size;
	in = calloc(count, sizeof(float));
	out = calloc(count, sizeof(float));
	if (!in || !out)
		abort();
	for (size_t i = 0; i < count; i++)
		in[i] = out[i] = (float)(i * (rank + 3) % 1021 + 1) / 7;
	for (int work = 0; work < WORKS; work++)
		for (long bytes = LEAST_BYTES;
		     bytes <= (work == BARRIER ? MIN(LEAST_BYTES, most_bytes) : most_bytes);
		     bytes *= SIZE_FACTOR)
			measure(work, bytes);
	return MPI_Finalize();
}
