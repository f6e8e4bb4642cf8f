/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Everything that the programs count. Each list gives a field name and its meaning. */
#ifndef WEIR_COUNTERS_H
#define WEIR_COUNTERS_H

#include "wire.h"

#define WEIR_DROP_REASONS(X)                                                                \
	X(malformed, "sent to the aggregation port, but no valid Weir packet")              \
	X(wire_version, "of another version of the wire format or the RPC header")          \
	X(join_rate, "a join from an address that sends too many")                          \
	X(bad_check, "damaged on the way: its integrity check failed")                      \
	X(unchecked, "sent with no integrity check, just before its path came to need one") \
	X(bad_token, "from no current member of a job")                                     \
	X(wrong_source, "a member's token from another address or port")                    \
	X(bad_slot, "for a slot that the job does not have")                                \
	X(stale_round, "for a round that is neither open nor the last completed")           \
	X(duplicate, "a contribution that was already added")                               \
	X(round_mismatch, "its length, lanes or direction differ from the other ranks'")    \
	X(fragment, "a worker's IP fragment, or fragments that make no whole reply")        \
	X(truncated, "its IP or UDP length does not fit the frame")                         \
	X(short_request, "a request that lacks its protocol's header, type or id")          \
	X(no_queue, "a request to a service with no queue in use")                          \
	X(table_full, "a request to a queue with too many unanswered")                      \
	X(short_reply, "a reply too short to hold its id")                                  \
	X(unknown_reply, "a reply to no remembered request")                                \
	X(wrong_interface, "a reply that did not come in where its queue is")               \
	X(slower_copy, "the later reply to a cloned request, or a declined clone")          \
	X(no_egress, "its way out is through no attached interface")                        \
	X(no_controller, "it needs the slow path, and 'weir serve' is not running")         \
	X(slow_path_full, "it needs the slow path, which has too much waiting")             \
	X(replica_lost, "a replicated command whose answer from the replica was lost")      \
	X(too_big, "over its path's MTU: a worker's, or with no 'weir serve' to cut it")    \
	X(unsplit, "a UDP_SEGMENT batch, which generic mode sees as one packet")            \
	X(handoff_lost, "its handoff was overwritten before it could leave")                \
	X(redirect_failed, "the kernel could not redirect it from XDP, or not copy it")     \
	X(copy_skipped, "a copy from XDP for an interface that is down or cannot take it")  \
	X(xdp_send_failed, "a driver refused it from XDP, or had a full ring")              \
	X(tc_send_failed, "sent from TC, and dropped by a qdisc or a device")               \
	X(cpu_full, "a request to a local queue whose CPU had too many waiting")            \
	X(socket_full, "a local queue's request, or a join, that met a full socket")        \
	X(internal, "a map lookup or a helper failed")

#define WEIR_EVENTS(X)                                                         \
	X(passed, "not Weir's, and left to the kernel")                        \
	X(joins, "handed to the controller")                                   \
	X(contributions, "added to a slot")                                    \
	X(results, "rounds completed and sent to all ranks")                   \
	X(batches, "bursts of results that were fanned out as one")            \
	X(partials, "partial sums sent to a parent")                           \
	X(retries, "results sent again to one rank")                           \
	X(signals, "polls, probes, absences, heartbeats, leaves and aborts")   \
	X(requests, "sent to a queue")                                         \
	X(clones, "second copies of requests")                                 \
	X(bounces, "requests that a server handed back")                       \
	X(refusals, "DNS queries that the box refused, for want of --allow")   \
	X(diverted, "requests passed to the kernel's firewall and reassembly") \
	X(resumed, "those of them that got through")                           \
	X(fragments, "pieces of replies, handed to the controller")            \
	X(oversized, "over their path's MTU, so cut up by the controller")     \
	X(mtu_reports, "ICMP messages that a service's packet was too big")    \
	X(replies, "sent to a client; an answer may take several")

/* The controller counts these. */
#define WEIR_REFUSED_JOINS(X)                                           \
	X(malformed, "too short, or with impossible values")            \
	X(wire_version, "of another wire format version")               \
	X(no_job, "for a job or a tenant that is not here")             \
	X(bad_key, "signed with a wrong key")                           \
	X(replayed, "seen before: a duplicate, a late one or a replay") \
	X(no_room, "for want of jobs or slots, on the box or in a tenant's quota")

#define WEIR_COUNTER_FIELD(name, meaning) __u64 name;

struct weir_drops {
	WEIR_DROP_REASONS(WEIR_COUNTER_FIELD)
};

struct weir_events {
	WEIR_EVENTS(WEIR_COUNTER_FIELD)
};

struct weir_counters {
	struct weir_events packets;
	struct weir_drops drops;
	/* Copies that weir_finish has just dropped, which the kernel goes on to report as unsent.
	 */
	__u64 withheld;
	/* The copies that broadcasts asked for, and those of them that reached weir_finish. */
	__u64 copies_due, copies_made;
};

struct weir_refused_joins {
	WEIR_REFUSED_JOINS(WEIR_COUNTER_FIELD)
};

struct weir_job_counters {
	__u64 calls;
	__u64 contributions;
	__u64 bytes; /* of payload added */
	__u64 results;
	__u64 retries;
	__u64 late[WEIR_MAX_RANKS]; /* calls that went ahead without each rank */
};

#endif
