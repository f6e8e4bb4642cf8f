/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The header of the weir RPC protocol, which starts every datagram. Its numbers are big-endian.
 * docs/services/rpc.md describes it.
 */
#ifndef WEIR_RPC_WIRE_H
#define WEIR_RPC_WIRE_H

#include <linux/types.h>

#define WEIR_RPC_MAGIC 0xe1 /* its low four bits are the version */

#define WEIR_RPC_REPLY 0x01
/* The server hands a whole request of one part back, not having started it. */
#define WEIR_RPC_BOUNCE 0x02
/* Set by the box on a request that was handed back, which must not be again. */
#define WEIR_RPC_BOUNCED 0x04
/* Set by the box on a second copy. A server that cannot start it at once declines it. */
#define WEIR_RPC_CLONE 0x08
/* With WEIR_RPC_REPLY and no payload: the clone was not run. The box does not pass this on. */
#define WEIR_RPC_DECLINED 0x10
/*
 * The box asks whether the socket is being read; the reply has this flag too, and no handler runs.
 * A probe also says WEIR_RPC_DECLINED, so that a server which does not know probes drops it.
 */
#define WEIR_RPC_PROBE	     0x20
#define WEIR_RPC_PROBE_FLAGS (WEIR_RPC_PROBE | WEIR_RPC_DECLINED)

struct weir_rpc_hdr {
	__u8 magic;
	__u8 type;
	__u8 flags;
	__u8 part; /* of a request or a reply of several datagrams, from 0 */
	__be32 id;
	__be32 took_ns; /* in a reply: how long the handler ran, at least 1. In a request, 0 */
	__u8 parts;
	/*
	 * The box writes these into a request, as bit lengths of times in ns: the type's cost, and
	 * that of the costliest type of the queue's own group. 0: not known. A waiting request
	 * whose tier is above the latest queue_tier was sent before its core moved to a cheaper
	 * group.
	 */
	__u8 tier;
	__u8 queue_tier;
	__u8 reserved;
};

_Static_assert(sizeof(struct weir_rpc_hdr) == 16, "the layout has no padding");

#endif
