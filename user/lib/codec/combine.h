/* SPDX-License-Identifier: MIT */
/* Adding one packet to another of the same round, as a box does. */
#pragma once

#include <stdint.h>

#include "common/packet.h"

/* Adds data packets to one that is filled already. Widened lanes are rounded once, at the end. */
struct combiner {
	struct weir_hdr *sum;
	size_t length;	    /* of the payloads */
	bool widened;	    /* the sums are in wide, and not yet in the packet */
	unsigned int terms; /* in those sums. On one host they can be more than a header holds */
	uint32_t wide[WEIR_MAX_WIDENED / sizeof(uint16_t)];
};

void combiner_start(struct combiner *combiner, struct weir_hdr *sum, size_t length);
void combiner_add(struct combiner *combiner, const struct weir_hdr *more);
void combiner_finish(struct combiner *combiner);

/* Divides sums of so many widened terms as a box does, to the nearest and with ties to even. */
void narrow_sums(const uint32_t *wide, size_t count, unsigned int terms, uint16_t *lanes);

/* Adds one data packet. Widened and floating lanes are left as they are, since they need a
 * combiner. */
void combine_data(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
/* If their calls differ, sum becomes a conflict. */
void combine_openings(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
