/* SPDX-License-Identifier: MIT */
/*
 * The ranks of a job that share a host. The first to come leads: it joins for all, and tells the
 * box as the others turn up, so nobody needs to know how many there will be.
 */
#pragma once

#include "lib/base/fork_safe_fd.h"
#include "lib/rendezvous/host_message.h"

#define HOST_GROUP_MOST 64

/* Whether this process may make the shared memory for so many ranks and stripes. */
typedef bool memory_check(unsigned int ranks, unsigned int stripes);

struct guest {
	struct private_fd socket;
	unsigned int rank;
	unsigned int since; /* the revision that counted it; 0 until then */
	uint64_t came_ns;   /* its first hello; 0 before */
	uint64_t heard_ns;
	unsigned int called, answered; /* the latest roll calls */
	unsigned int unanswered;       /* news, since then */
};

struct host_group {
	struct private_fd door;
	struct private_fd events;	      /* an epoll of the door and the guests */
	struct guest guests[HOST_GROUP_MOST]; /* the first is the leader */
	struct weir_share share;
	unsigned int revision;
	unsigned int stripes;
	memory_check *memory_fits;
};

/* What a guest gets. */
struct welcome {
	struct host_message note;
	struct private_fd socket, memory;
};

/* Takes door, which is NULL for none. One that cannot be opened only leaves the leader alone. */
int host_group_lead(const struct options *options, struct private_fd *door,
		    memory_check *memory_fits, struct host_group **led);
void host_group_free(struct host_group *party);
/* Whether this process has the descriptors to lead, and its limits allow memory for so many. */
bool host_group_is_affordable(memory_check *memory_fits, unsigned int ranks, unsigned int stripes);

/* Takes in those who have come or gone. */
void host_group_serve(struct host_group *party);
/*
 * Whether every guest has been heard since this number was first asked about. The box starts a run
 * only with members that still run, and so a leader must not vouch for a guest that has stopped.
 */
bool host_group_call_roll(struct host_group *party, unsigned int number);
/* Passes last_error() on. With err 0 there is still hope. */
void host_group_tell(struct host_group *party, int err);
/* Makes guests join for themselves: those in a mask of ranks, or that came after a revision. */
void host_group_dismiss(struct host_group *party, uint64_t ranks, unsigned int after);
/* Lets nobody else in. */
void host_group_close_door(struct host_group *party);
/* Adds a guest's socket to the events, with its place as their data. */
int host_group_watch(struct host_group *party, unsigned int place);
