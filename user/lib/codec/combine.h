/* SPDX-License-Identifier: MIT */
/* Adding one packet to another of the same round, as a box does. It cannot widen lanes. */
#pragma once

#include "common/packet.h"

void combine_data(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
/* If their calls differ, sum becomes a conflict. */
void combine_openings(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
