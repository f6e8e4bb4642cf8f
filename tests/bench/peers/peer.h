/* SPDX-License-Identifier: MIT */
/* Another library's allreduce, as main.c times it. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum peer_type {
	PEER_F32,
	PEER_BF16,
};

struct peer_place {
	int rank, size;
};

/* All of these end the program if they fail. */
struct peer_place peer_open(const char *algorithm);
/* Sums in place, which is the peers' fastest way. */
void peer_allreduce(void *values, size_t count, enum peer_type type);
void peer_barrier(void);
void peer_close(void);

/* Neither library has bfloat16, so both get this. out may be a or b. */
void peer_add_bf16(void *out, const void *a, const void *b, size_t count);

#ifdef __cplusplus
}
#endif
