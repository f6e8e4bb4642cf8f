// SPDX-License-Identifier: MIT
#include "control/replicas/item.h"

#include <inttypes.h>

#include "common/util.h"
#include "control/replicas/syntaxes.h"

bool item_read(struct slice reply, struct item *item)
{
	int64_t left;

	*item = (struct item){ .value = reply, .flags = meta_flag(reply, 'f') };
	if (!slice_starts(take_line(&item->value), "VA ") || item->value.length < 2 ||
	    meta_flag(reply, 'W').at || meta_flag(reply, 'X').at || meta_flag(reply, 'Z').at ||
	    !slice_to_signed(meta_flag(reply, 't'), &left) || !left || left > INT32_MAX)
		return false;
	/* An item that never expires has -1 left, and is stored with 0. */
	item->expiry = left > MAX_RELATIVE_TIME ? left + time(NULL) : MAX(left, 0);
	return item->expiry <= INT32_MAX;
}

bool item_write(const struct item *item, const struct weir_cache_key *key,
		struct condition condition, struct draft *draft)
{
	draft_print(draft, "ms %s %zu c F%.*s T%" PRId64 "%s", key->text, item->value.length - 2,
		    SLICE_ARGS(item->flags), item->expiry, key->base64 ? " b" : "");
	meta_finish_store(&(struct command){ .value = item->value }, 0, condition, draft);
	return draft->length <= MAX_DRAFT_LEN;
}
