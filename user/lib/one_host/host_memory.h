/* SPDX-License-Identifier: MIT */
/*
 * The memory that the ranks of a job on one host share: a header with the slots, a state for each
 * rank, and two packets for each rank and slot. A slot's rounds take those two in turn. A round's
 * result is one of its packets, and nobody fills that again until the next round has ended, which
 * it cannot before every rank has read the result. So nothing needs a lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/packet.h"
#include "lib/base/fork_safe_fd.h"

/* With so many, the memory takes over a gigabyte. */
#define HOST_MOST_RANKS 1024
#define HOST_MOST_SLOTS 65

enum host_phase {
	HOST_JOINING,
	HOST_RUNNING,
	HOST_CLAIMED_TWICE, /* plus the rank that two processes have claimed */
};

struct host_header {
	atomic_uint phase;
	/* The leader sets these before the phase says that the ranks run. */
	uint32_t run, threads;
	atomic_uint aborter; /* 1 more than the first rank that has aborted, or 0 */
	/* A futex. It is odd while some rank sleeps on it, and waking them makes it even. */
	atomic_uint wakes;
	struct {
		_Alignas(WEIR_LINE) _Atomic uint64_t state; /* see one_host.c */
	} slots[HOST_MOST_SLOTS];
};

/* Only its own rank writes this, and the others read it only when they have waited a while. */
struct rank_state {
	_Alignas(WEIR_LINE) atomic_uint thread; /* see host_presence.h */
	atomic_bool has_closed;
	atomic_uint beats;		     /* rises while its process runs */
	atomic_uint threads;		     /* how many it asks for */
	atomic_uint rounds[HOST_MOST_SLOTS]; /* how many packets it has given each slot */
};

struct host_memory {
	struct fork_safe_fd fd; /* it is closed in a forked child, which must write nothing here */
	struct host_header *header;
	struct rank_state *ranks;
	void *packets;
	size_t bytes;
	unsigned int size, slots;
};

/* Free it whether or not these succeed. To map the memory, set its fd first. */
int host_memory_create(struct host_memory *memory, unsigned int size);
int host_memory_map(struct host_memory *memory, unsigned int size);
void host_memory_free(struct host_memory *memory);

static inline struct weir_hdr *host_memory_packet(const struct host_memory *memory,
						  unsigned int rank, unsigned int slot,
						  uint64_t round)
{
	return memory->packets +
	       (((size_t)rank * memory->slots + slot) * 2 + round % 2) * PACKET_MAX;
}

/*
 * To sleep, a rank takes a ticket, then looks once more for what it waits for, and sleeps with the
 * ticket. A wake that comes after the ticket was taken ends that sleep, or prevents it.
 */
unsigned int host_memory_ticket(const struct host_memory *memory);
void host_memory_sleep(const struct host_memory *memory, unsigned int ticket, uint64_t deadline_ns);
/* Wakes all ranks. It makes no system call if none sleeps, and is safe in a signal handler. */
void host_memory_wake(const struct host_memory *memory);
