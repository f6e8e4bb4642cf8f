// SPDX-License-Identifier: MIT
/* weir status */
#include "cli/base/command.h"
#include "cli/cmd/describe.h"

#define EXPLAIN(name, meaning) "\n  " #name ": " meaning

static int status(const struct args *args, json_object *result)
{
	(void)args;
	return describe_box(STATE_READ, result);
}

const struct command status_commands[] = {
	{
		.name = "status",
		.usage = "[--json]",
		.summary = "Show interfaces, tenants, jobs, services and counters",
		.details = "Packets:" WEIR_EVENTS(EXPLAIN) "\n\nDrops:" WEIR_DROP_REASONS(
			EXPLAIN) "\n\nRefused joins:" WEIR_REFUSED_JOINS(EXPLAIN),
		.run = status,
	},
	{ 0 },
};
