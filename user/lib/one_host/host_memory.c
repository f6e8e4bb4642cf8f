// SPDX-License-Identifier: MIT
#include "lib/one_host/host_memory.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "lib/shm/region.h"

/*
 * A window should fit a core's cache. But each slot is added by one rank at a time, so many ranks
 * need more slots to keep them busy.
 */
#define LEAST_WINDOW 16

static void lay_out(struct host_memory *memory, unsigned int size)
{
	memory->size = size;
	memory->slots = MIN(1 + MAX(size, LEAST_WINDOW), HOST_MOST_SLOTS);
	memory->bytes = sizeof(struct host_header) +
			size * (sizeof(struct rank_state) + 2 * PACKET_MAX * memory->slots);
}

int host_memory_map(struct host_memory *memory, unsigned int size)
{
	void *start;

	lay_out(memory, size);
	start = mmap(NULL, memory->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd.fd, 0);
	if (start == MAP_FAILED)
		return fail_errno("cannot map %zu bytes of shared memory", memory->bytes);
	memory->header = start;
	memory->ranks = start + sizeof(struct host_header);
	memory->packets = memory->ranks + size;
	return 0;
}

int host_memory_create(struct host_memory *memory, unsigned int size)
{
	lay_out(memory, size);
	return region_allocate(&memory->fd, memory->bytes, "") ?: host_memory_map(memory, size);
}

void host_memory_free(struct host_memory *memory)
{
	if (memory->header)
		munmap(memory->header, memory->bytes);
	memory->header = NULL;
	fork_safe_close(&memory->fd);
}

unsigned int host_memory_ticket(const struct host_memory *memory)
{
	return atomic_fetch_or(&memory->header->wakes, 1) | 1;
}

void host_memory_sleep(const struct host_memory *memory, unsigned int ticket, uint64_t deadline_ns)
{
	const struct timespec deadline = to_timespec(deadline_ns);

	/* Unlike FUTEX_WAIT, this takes a time and not a span. */
	syscall(SYS_futex, &memory->header->wakes, FUTEX_WAIT_BITSET, ticket, &deadline, NULL,
		FUTEX_BITSET_MATCH_ANY);
}

void host_memory_wake(const struct host_memory *memory)
{
	atomic_uint *wakes = &memory->header->wakes;
	unsigned int seen = *wakes;

	/* If the exchange fails, another rank has just woken them. */
	if (seen % 2 && atomic_compare_exchange_strong(wakes, &seen, seen + 1))
		syscall(SYS_futex, wakes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
