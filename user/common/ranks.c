// SPDX-License-Identifier: MIT
#include "common/ranks.h"

#include <stdio.h>

struct ranks_text ranks_text(uint64_t mask)
{
	struct ranks_text out = { "no rank" };
	size_t used = 0;

	for_each_rank(rank, mask)
		used += snprintf(out.text + used, sizeof(out.text) - used, "%srank %u",
				 used ? ", " : "", rank);
	return out;
}
