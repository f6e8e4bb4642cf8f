/* SPDX-License-Identifier: MIT */
/* Combining one packet into another of its round, as a box does. No lanes are widened. */
#pragma once

#include "common/packet.h"

void combine_data(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
/* If their calls differ, sum becomes a conflict. */
void combine_openings(struct weir_hdr *sum, const struct weir_hdr *more, size_t length);
