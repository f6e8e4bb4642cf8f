/* SPDX-License-Identifier: MIT */
/* Numbers as users write them. Each parser takes the whole text or nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Decimal, or hexadecimal after 0x. */
bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *value);
/* FIRST-LAST, or one number for both. */
bool parse_range(const char *text, uint64_t min, uint64_t max, uint64_t *first, uint64_t *last);
/* A number of bytes, with K, M or G for powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes);
/* A number, perhaps with a fraction, and one of ns, us, ms, s, min and h. */
bool parse_duration(const char *text, uint64_t *ns);
/* Such as 500mbit, 2.5 Gbit/s, 25Gbps or 100G, in powers of 1000. Not GB/s, which means bytes. */
bool parse_bit_rate(const char *text, uint64_t *bits_per_s);

struct duration_text {
	char text[24];
};

/* Writes a time in the largest unit, up to seconds, in which it is a whole number. */
struct duration_text duration_text(uint64_t ns);
