/* SPDX-License-Identifier: MIT */
/*
 * How the ranks of a job that share a host find each other. The first to come is their leader. It
 * joins the box for all of them, and tells the box as more turn up, so nobody needs to know how
 * many there will be. When the run starts, the leader sends each the shared memory of shm/.
 *
 *   find_leader   a rank's side: it binds the host's socket name and leads, or connects and follows
 *   host_group    the leader's side: it accepts ranks, counts them, and checks that they still run
 *   host_message  the socket's name, and what the two sides send each other
 */
#pragma once

#include "lib/base/fork_safe_fd.h"
#include "lib/rendezvous/host_message.h"

#define HOST_GROUP_MOST 64

/* Whether this process may make the shared memory for so many ranks and stripes. */
typedef bool memory_check(unsigned int ranks, unsigned int stripes);

struct local_rank {
	struct fork_safe_fd socket;
	unsigned int rank;
	unsigned int threads; /* as in struct options */
	unsigned int since;   /* the group's revision that first counted it; 0 until then */
	uint64_t came_ns;     /* when its first hello came; 0 before */
	uint64_t heard_ns;
	unsigned int asked, answered; /* the latest check that it was sent, and that it answered */
	unsigned int unanswered;      /* reports sent to it since it was last heard */
};

struct host_group {
	struct fork_safe_fd listening;
	struct fork_safe_fd events;		  /* an epoll of all these sockets */
	struct local_rank ranks[HOST_GROUP_MOST]; /* the first is the leader */
	struct weir_share share; /* the ranks that are counted, as the box is told of them */
	unsigned int revision;	 /* rises whenever the share changes */
	unsigned int stripes;
	memory_check *memory_fits;
	uint64_t report_at_ns; /* no report on a join that goes on is sent before */
};

/* What each rank of a group gets from its leader when the run starts. */
struct group_start {
	struct host_message message;
	struct fork_safe_fd socket, memory;
};

/* Takes over a bound socket. If that is NULL, or cannot listen, the leader stays alone. */
int host_group_lead(const struct options *options, struct fork_safe_fd *listening,
		    memory_check *memory_fits, struct host_group **led);
void host_group_free(struct host_group *group);
/* Whether this process has the descriptors to lead, and its limits allow memory for so many. */
bool host_group_is_affordable(memory_check *memory_fits, unsigned int ranks, unsigned int stripes);

/* Accepts new ranks, reads their messages, and drops those that have gone. It never waits. */
void host_group_serve(struct host_group *group);
/*
 * Sends the ranks a check with this number, and says whether all have answered it. The box starts a
 * run only with members that still run, so a leader must not vouch for a rank that has stopped.
 */
bool host_group_all_answered(struct host_group *group, unsigned int number);
/*
 * Tells the ranks last_error(). With err 0 the join goes on, and that is only why it waits. Such
 * reports are left out if they come more often than a waiting member's requests.
 */
void host_group_report(struct host_group *group, int err);
/* Makes ranks join for themselves: those in the mask, and those counted after that revision. */
void host_group_split_off(struct host_group *group, uint64_t ranks, unsigned int after);
void host_group_stop_accepting(struct host_group *group);
/* Adds a rank's socket to the events, with its index as their data. */
int host_group_watch(struct host_group *group, unsigned int index);
