/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where DNS query types, of 16 bits, stand among a service's 256 types. */
#ifndef WEIR_DNS_TYPES_H
#define WEIR_DNS_TYPES_H

#include "layout.h"

/* ANY, URI, CAA and those after them take the places of 240 to 248, which are unassigned. */
#define DNS_FIRST_MOVED 255
#define DNS_MOVED_TO	240
#define DNS_MOVED_COUNT 9

static inline __attribute__((always_inline)) __u32 dns_type_index(__u32 query_type)
{
	if (query_type - DNS_FIRST_MOVED < DNS_MOVED_COUNT)
		return query_type - DNS_FIRST_MOVED + DNS_MOVED_TO;
	if (query_type >= DNS_FIRST_MOVED || query_type - DNS_MOVED_TO < DNS_MOVED_COUNT)
		return WEIR_OTHER_TYPE;
	return query_type;
}

#endif
