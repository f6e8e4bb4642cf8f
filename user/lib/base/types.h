/* SPDX-License-Identifier: MIT */
/* Tables of the element types, operations and precisions that the public API names. */
#pragma once

#include <stdbool.h>
#include <weir/weir.h>

#define TYPE_COUNT	(WEIR_F64 + 1)
#define OP_COUNT	(WEIR_BXOR + 1)
#define PRECISION_COUNT (WEIR_PRECISION_LEVEL + 1)

struct type {
	const char *name;
	unsigned int bytes;
	bool is_signed;
	unsigned int fraction_bits; /* 0 for an integer type */
};

extern const struct type types[TYPE_COUNT];
extern const char *const op_names[OP_COUNT];
extern const char *const precision_names[PRECISION_COUNT];

static inline uint64_t type_top_bit(const struct type *type)
{
	return 1ULL << (8 * type->bytes - 1);
}

static inline uint64_t type_infinity(const struct type *type)
{
	return type_top_bit(type) - (1ULL << type->fraction_bits);
}

/* Processors differ in which NaN they make, so results always get this one. */
static inline uint64_t type_nan(const struct type *type)
{
	return type_infinity(type) | 1ULL << (type->fraction_bits - 1);
}
