// SPDX-License-Identifier: MIT
/*
 * Like CUDA's, this memory is a reserved range of addresses that gives no access. It has access
 * only during the library's own copies, and during the call with which MPI moves messages.
 */
#include "gpu.h"

#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>
#include <sys/mman.h>

#define CAPACITY (256UL << 20)

static char *memory;
static size_t used;

static void set_access(int protection)
{
	memory = memory ?: mmap(NULL, CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	mprotect(memory, CAPACITY, protection);
}

void *gpu_upload(const void *from, size_t bytes)
{
	void *to;

	assert(used + bytes <= CAPACITY);
	set_access(PROT_READ | PROT_WRITE);
	to = memcpy(memory + used, from, bytes);
	set_access(PROT_NONE);
	used += (bytes + 255) / 256 * 256;
	return to;
}

void gpu_download(void *to, const void *from, size_t bytes)
{
	set_access(PROT_READ);
	memcpy(to, from, bytes);
	set_access(PROT_NONE);
}

int PMPI_Sendrecv(const void *sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag,
		  void *recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag,
		  MPI_Comm comm, MPI_Status *status)
{
	typeof(PMPI_Sendrecv) *own = dlsym(RTLD_NEXT, "PMPI_Sendrecv");
	int code;

	set_access(PROT_READ | PROT_WRITE);
	code = own(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount, recvtype,
		   source, recvtag, comm, status);
	set_access(PROT_NONE);
	return code;
}
