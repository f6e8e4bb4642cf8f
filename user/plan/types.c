// SPDX-License-Identifier: MIT
#include "plan/types.h"

#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"
#include "memcached_types.h"
#include "pick.h"

#define COMMAND_NAME(id, name)	 name,
#define COMMAND_LISTED(id, name) " " name

static const char *const command_names[] = { MEMCACHED_COMMANDS(COMMAND_NAME) };
static const char *const class_names[MEMCACHED_CLASSES] = { "s", "m", "l", "xl" };

struct type_text type_text(const struct weir_service *service, const struct weir_plan *plan,
			   unsigned int type)
{
	struct type_text out = { "other" };

	if (service->protocol == WEIR_PROTOCOL_MEMCACHED) {
		if (type < MEMCACHED_TYPE(MEMCACHED_COMMAND_COUNT, 0))
			snprintf(out.text, sizeof(out.text), "%s:%s",
				 command_names[type / MEMCACHED_CLASSES],
				 class_names[type % MEMCACHED_CLASSES]);
	} else if (service->type_at.length == 1 || type < WEIR_FIRST_WIDE_TYPE) {
		snprintf(out.text, sizeof(out.text), "%u", type);
	} else if (type != WEIR_OTHER_TYPE && plan->wide_types[type - WEIR_FIRST_WIDE_TYPE]) {
		snprintf(out.text, sizeof(out.text), "%llu",
			 plan->wide_types[type - WEIR_FIRST_WIDE_TYPE]);
	}
	return out;
}

static int parse_memcached(const struct weir_service *service, const char *text, bool *chosen)
{
	bool found = false;

	for (unsigned int type = 0; type < MEMCACHED_TYPE(MEMCACHED_COMMAND_COUNT, 0); type++) {
		if (!strcasecmp(text, command_names[type / MEMCACHED_CLASSES]) ||
		    !strcasecmp(text, type_text(service, NULL, type).text))
			found = chosen[type] = true;
	}
	if (!found)
		return fail(
			EINVAL,
			"'%s' is no memcached type: name a command (%s), and perhaps a size after it (:s :m :l :xl)",
			text, &MEMCACHED_COMMANDS(COMMAND_LISTED)[1]);
	return 0;
}

static int parse_raw(const struct weir_service *service, struct weir_plan *plan, const char *text,
		     bool *chosen)
{
	unsigned int length = service->type_at.length, type;
	uint64_t largest = UINT64_MAX >> (64 - 8 * length), value;

	if (!parse_number(text, 0, largest, &value))
		return fail(EINVAL, "'%s' is no type of this service: they are numbers up to %llu",
			    text, (unsigned long long)largest);
	type = weir_raw_type(plan, value, length);
	if (length > 1 && type == WEIR_OTHER_TYPE) {
		for (type = 0; type < WEIR_MAX_WIDE_TYPES && plan->wide_types[type]; type++)
			;
		if (type == WEIR_MAX_WIDE_TYPES)
			return fail(ENOSPC,
				    "a service's groups can name at most %d types of %d or more",
				    WEIR_MAX_WIDE_TYPES, WEIR_FIRST_WIDE_TYPE);
		plan->wide_types[type] = value;
		type += WEIR_FIRST_WIDE_TYPE;
	}
	chosen[type] = true;
	return 0;
}

int types_parse(const struct weir_service *service, struct weir_plan *plan, const char *text,
		bool *chosen)
{
	if (service->protocol == WEIR_PROTOCOL_MEMCACHED)
		return parse_memcached(service, text, chosen);
	return parse_raw(service, plan, text, chosen);
}
