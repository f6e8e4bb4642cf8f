/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What every part of the programs uses: declaring maps, and reading packets within bounds. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "layout.h"

/*
 * The verifier checks a global function once, whatever its callers, which keeps its work small. In
 * return it knows nothing of the arguments, so each such function tests its pointers for NULL.
 */
#define __global __attribute__((noinline))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names */
#define MAP(name, map_type, key_type, value_type, entries) \
	struct {                                           \
		__uint(type, BPF_MAP_TYPE_##map_type);     \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
		__uint(max_entries, entries);              \
	} name SEC(".maps")

/* An array that user space maps, to change one field of a value while the rest is in use. */
#define MAPPABLE_ARRAY(name, value_type, entries)  \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__type(key, __u32);                \
		__type(value, value_type);         \
		__uint(max_entries, entries);      \
	} name SEC(".maps")

#define MAP_OF_MAPS(name, map_type, inner, entries)              \
	struct {                                                 \
		__uint(type, BPF_MAP_TYPE_##map_type##_OF_MAPS); \
		__type(key, __u32);                              \
		__uint(max_entries, entries);                    \
		__array(values, inner);                          \
	} name SEC(".maps")
/* NOLINTEND(bugprone-macro-parentheses) */

static __always_inline void *lookup(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

/* The linear part of a packet, for code that runs in both XDP and TC. */
struct bytes {
	void *start, *end;
};

/* Reads the pointers anew each time, since Linux 6.1 refuses the copies that clang would keep. */
#define BYTES(ctx)                                                      \
	((struct bytes){ (void *)(long)*(volatile __u32 *)&(ctx)->data, \
			 (void *)(long)*(volatile __u32 *)&(ctx)->data_end })

#define MAX_OFFSET 4095

/* The packet's bytes at offset, if it has that many. length must be a constant. */
static __always_inline void *bytes_at(struct bytes bytes, __u64 offset, __u64 length)
{
	void *at;

	/* The verifier must see the bound on the very register that is added. */
	barrier_var(offset);
	if (offset > MAX_OFFSET)
		return NULL;
	at = bytes.start + offset;
	barrier_var(at);
	return at + length <= bytes.end ? at : NULL;
}
