// SPDX-License-Identifier: MIT
#include "plan/allreduce/shares.h"

/* Hands out one unit at a time, in turn, to the busy or to the idle. Returns what is left. */
static unsigned int deal_to(struct claim *const *claims, size_t count, unsigned int left, bool busy)
{
	for (bool wanted = true; wanted && left;) {
		wanted = false;
		for (size_t i = 0; i < count && left; i++) {
			if (claims[i]->busy != busy || claims[i]->share >= claims[i]->most)
				continue;
			claims[i]->share++;
			left--;
			wanted = true;
		}
	}
	return left;
}

void shares_deal(struct claim *const *claims, size_t count, unsigned int total)
{
	for (size_t i = 0; i < count; i++)
		claims[i]->share = 1;
	if (total > count)
		deal_to(claims, count, deal_to(claims, count, total - count, true), false);
}
