/* SPDX-License-Identifier: MIT */
/* Another library's collectives, as main.c times them. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum peer_type {
	PEER_F32,
	PEER_BF16,
};

enum peer_collective {
	PEER_ALLREDUCE,
	PEER_REDUCE,
	PEER_REDUCE_SCATTER,
	PEER_ALLGATHER,
	PEER_BROADCAST,
};

struct peer_place {
	int rank, size;
};

/* All of these end the program if they fail. */
struct peer_place peer_open(const char *algorithm);
/*
 * Works in place, which is the peers' fastest way. count is that of the whole vector, and rank 0 is
 * the root. A reduce-scatter leaves a rank's segment at the start, and takes only float32.
 */
void peer_call(enum peer_collective collective, void *values, size_t count, enum peer_type type);
void peer_barrier(void);
void peer_close(void);

/* Neither library has bfloat16, so both get this. out may be a or b. */
void peer_add_bf16(void *out, const void *a, const void *b, size_t count);

#ifdef __cplusplus
}
#endif
