/* SPDX-License-Identifier: MIT */
/* Numbers as users write them. Each parser takes the whole text or nothing. */
#ifndef WEIR_COMMON_NUMBER_H
#define WEIR_COMMON_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Decimal, or hexadecimal after 0x. */
bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *value);
/* FIRST-LAST, or one number for both. */
bool parse_range(const char *text, uint64_t min, uint64_t max, uint64_t *first, uint64_t *last);
/* A number of bytes, with K, M or G for powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes);
/* A number and one of ns, us, ms, s, min and h. */
bool parse_duration(const char *text, uint64_t *ns);

#endif
