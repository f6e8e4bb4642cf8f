// SPDX-License-Identifier: MIT
/*
 * An ordinary NCCL program, as rank RANK of WORLD_SIZE on the first GPU. It opens CUDA's driver and
 * the NCCL that WEIR_NCCL_LIBRARY names only when it runs, and so builds without them. The steps:
 *
 *   allreduce:TYPE:OP:BYTES  these three check the result, and give its hash
 *   scatter:TYPE:OP:BYTES    BYTES are those of one rank's part
 *   gather:TYPE:OP:BYTES
 *   time:TYPE:OP:BYTES       gives the mean time of an allreduce
 *
 * TYPE and OP are NCCL's numbers.
 */
#include "tools/nccl.h"

#define TIMED_CALLS 10

/* Both libraries' functions give 0 for success. Streams, and the GPU's addresses, are pointers. */
#define CALL(library, name, parameters, ...) \
	CHECK(dlsym(library, #name) && !((int(*) parameters)dlsym(library, #name))(__VA_ARGS__))

struct unique_id {
	char bytes[NCCL_HANDLE_BYTES];
};

static void *cuda, *nccl, *comm;
static unsigned int rank, size;

static void join(void)
{
	struct unique_id id;
	void *context;
	int device;

	cuda = dlopen("libcuda.so.1", RTLD_NOW);
	nccl = dlopen(getenv("WEIR_NCCL_LIBRARY"), RTLD_NOW);
	CHECK(cuda && nccl);
	CALL(cuda, cuInit, (unsigned int), 0);
	CALL(cuda, cuDeviceGet, (int *, int), &device, 0);
	CALL(cuda, cuDevicePrimaryCtxRetain, (void **, int), &context, device);
	CALL(cuda, cuCtxSetCurrent, (void *), context);
	if (!rank) {
		CALL(nccl, ncclGetUniqueId, (struct unique_id *), &id);
		publish_handle("id", 0, &id);
	}
	await_handle("id", 0, &id);
	CALL(nccl, ncclCommInitRank, (void **, int, struct unique_id, int), &comm, (int)size, id,
	     (int)rank);
}

static void call(const struct vectors *vectors, void *in, void *out, int type, int op)
{
	if (vectors->collective == WEIR_COLLECTIVE_ALLGATHER)
		CALL(nccl, ncclAllGather, (void *, void *, size_t, int, void *, void *), in, out,
		     vectors->count, type, comm, NULL);
	else if (vectors->collective == WEIR_COLLECTIVE_REDUCE_SCATTER)
		CALL(nccl, ncclReduceScatter, (void *, void *, size_t, int, int, void *, void *),
		     in, out, vectors->count, type, op, comm, NULL);
	else
		CALL(nccl, ncclAllReduce, (void *, void *, size_t, int, int, void *, void *), in,
		     out, vectors->count, type, op, comm, NULL);
	CALL(cuda, cuStreamSynchronize, (void *), NULL);
}

static void run_step(const char *name, char **fields)
{
	const struct vectors vectors = vectors_of_step(name, fields, size);
	const int type = (int)number(fields[1], 0), op = (int)number(fields[2], 0);
	const size_t in_bytes = number(fields[3], 0) * (strcmp(name, "scatter") ? 1 : size);
	struct buffers buffers = vectors_prepare(&vectors, rank, false);
	void *in, *out;

	CALL(cuda, cuMemAlloc_v2, (void **, size_t), &in, in_bytes);
	CALL(cuda, cuMemAlloc_v2, (void **, size_t), &out, buffers.out_bytes);
	CALL(cuda, cuMemcpyHtoD_v2, (void *, void *, size_t), in, buffers.in, in_bytes);
	call(&vectors, in, out, type, op);
	if (!strcmp(name, "time")) {
		const uint64_t start = now_ns();

		for (int i = 0; i < TIMED_CALLS; i++)
			call(&vectors, in, out, type, op);
		report(0, "{\"ms\": %f}\n", (double)(now_ns() - start) / NS_PER_MS / TIMED_CALLS);
	} else {
		CALL(cuda, cuMemcpyDtoH_v2, (void *, void *, size_t), buffers.out, out,
		     buffers.out_bytes);
		report_result(&vectors, rank, &buffers);
	}
	CALL(cuda, cuMemFree_v2, (void *), in);
	CALL(cuda, cuMemFree_v2, (void *), out);
	vectors_release(&buffers);
}

int main(int argc, char **argv)
{
	rank = number(getenv("RANK"), 0);
	size = number(getenv("WORLD_SIZE"), 1);
	join();
	run_steps(argc, argv, run_step);
	CALL(nccl, ncclCommDestroy, (void *), comm);
	return 0;
}
