/* SPDX-License-Identifier: MIT */
/* An item as one replica has it, on its way to another. */
#pragma once

#include "control/replicas/command.h"

/* The flags of the mg whose reply item_read() takes. */
#define ITEM_FLAGS " v f t c u"

struct item {
	struct slice value, flags; /* in that reply; the value with its line's end */
	int64_t expiry;
};

/* Fails if there is none, or if it is marked for renewal, which only one replica may offer. */
bool item_read(struct slice reply, struct item *item);
/* Writes the command that stores it. Fails if that does not fit. */
bool item_write(const struct item *item, const struct weir_cache_key *key,
		struct condition condition, struct draft *draft);
