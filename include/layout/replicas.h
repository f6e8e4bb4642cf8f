/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The writes that the controller is copying to a replicated service's servers. */
#ifndef WEIR_LAYOUT_REPLICAS_H
#define WEIR_LAYOUT_REPLICAS_H

#include "layout/service.h"

/* Each queue may be a server of its own. */
#define WEIR_MAX_REPLICAS WEIR_MAX_QUEUES
/* How many clients of a service are served at once. */
#define WEIR_REPLICA_EXECUTORS 16
#define WEIR_MAX_OPEN_WRITES   (WEIR_MAX_SERVICES * WEIR_REPLICA_EXECUTORS)
#define WEIR_MAX_CACHE_KEY     250

/* A memcached key, as a meta command names it. */
struct weir_cache_key {
	char text[WEIR_MAX_CACHE_KEY + 1];
	__u8 base64;
};

/*
 * At service * WEIR_REPLICA_EXECUTORS + executor: a write that may have reached only some replicas.
 * If the controller dies, the next one finishes it. All zeros: there is none.
 */
struct weir_open_write {
	struct weir_cache_key key;
	__u32 flush; /* it is a flush_all */
};

#endif
