// SPDX-License-Identifier: MIT
#include "mpi/copy.h"

#include <pthread.h>
#include <sys/uio.h>

#include "common/error.h"
#include "common/util.h"

/* MPI counts in ints. */
#define MOST_BYTES ((size_t)1 << 30)

static MPI_Comm self;
static bool is_started;
/* Without it, one thread could receive the message that another sends to itself. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The end of the heap as the library was loaded. What the program has added since follows it. */
static uintptr_t heap_start;

static __attribute__((constructor)) void find_heap(void)
{
	heap_start = (uintptr_t)sbrk(0);
}

void copy_start(void)
{
	mpi.Comm_dup(MPI_COMM_SELF, &self);
	mpi.Comm_set_errhandler(self, MPI_ERRORS_RETURN);
	is_started = true;
}

void copy_stop(void)
{
	if (is_started)
		mpi.Comm_free(&self);
}

/* Small buffers are mostly in one of these, and asking the kernel would double their calls' time.
 */
static bool is_in_heap_or_stack(uintptr_t address)
{
	static _Thread_local uintptr_t stack_start, stack_end;
	pthread_attr_t attributes;
	void *start = NULL;
	size_t bytes = 0;

	if (address >= heap_start && address < (uintptr_t)sbrk(0))
		return true;
	if (!stack_end) {
		if (!pthread_getattr_np(pthread_self(), &attributes)) {
			pthread_attr_getstack(&attributes, &start, &bytes);
			pthread_attr_destroy(&attributes);
		}
		stack_start = (uintptr_t)start;
		stack_end = stack_start + bytes ?: 1;
	}
	/* Below this frame the stack may have yet to grow, and on a coroutine's it is elsewhere. */
	return (uintptr_t)__builtin_frame_address(0) >= stack_start &&
	       address >= (uintptr_t)__builtin_frame_address(0) && address < stack_end;
}

/*
 * The kernel reads only ordinary memory for this system call. It refuses both addresses that a
 * GPU's driver has merely reserved, and a device's memory that is mapped over the bus. NULL is left
 * for libweir to refuse, since it tells the other ranks.
 */
bool copy_is_needed(const void *buffer)
{
	char byte;
	const struct iovec to = { &byte, 1 }, from = { (void *)buffer, 1 };

	return buffer && !is_in_heap_or_stack((uintptr_t)buffer) &&
	       process_vm_readv(getpid(), &to, 1, &from, 1, 0) != 1;
}

int copy_typed(struct typed to, struct typed from)
{
	int code;

	pthread_mutex_lock(&lock);
	code = mpi.LARGEST(Sendrecv)(from.start, from.count, from.datatype, 0, 0, to.start,
				     to.count, to.datatype, 0, 0, self, MPI_STATUS_IGNORE);
	pthread_mutex_unlock(&lock);
	if (code == MPI_SUCCESS)
		return 0;
	return fail(
		EINVAL,
		"MPI cannot copy the data (its error %d); check the buffer, and that the datatype is committed",
		code);
}

int copy_bytes(void *to, const void *from, size_t bytes)
{
	int err = 0;

	for (size_t done = 0; !err && done < bytes; done += MOST_BYTES) {
		int count = (int)MIN(bytes - done, MOST_BYTES);

		err = copy_typed((struct typed){ to + done, count, MPI_BYTE },
				 (struct typed){ (void *)from + done, count, MPI_BYTE });
	}
	return err;
}
