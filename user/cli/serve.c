// SPDX-License-Identifier: MIT
/* weir serve */
#include <signal.h>

#include "cli/command.h"
#include "cli/result.h"
#include "control/controller.h"

static void log_event(void *json, const char *sentence)
{
	json_object *event = json_object_new_object();

	put_text(event, *(bool *)json ? "event" : "weir", sentence);
	result_print(event, *(bool *)json);
	json_object_put(event);
}

static int serve(const struct args *args, json_object *result)
{
	unsigned int port = WEIR_PORT;
	bool json = args->json;
	int err = arg_number(args, "port", 1, UINT16_MAX, &port);

	(void)result;
	if (err)
		return err;

	scoped_state state;

	/* Losing the log's reader is no reason to stop admitting workers. */
	signal(SIGPIPE, SIG_IGN);
	return state_open(&state, STATE_WRITE) ?: controller_run(&state, port, log_event, &json);
}

const struct command serve_commands[] = {
	{
		.name = "serve",
		.usage = "[--port PORT]",
		.summary = "Run the controller, in the foreground",
		.details =
			"It admits workers, expires leases and follows routes and neighbours. Running jobs\n"
			"and services go on without it. With --json it prints an object a line.",
		.options = { { "port", "PORT", "the UDP port that workers use (default 9347)",
			       0 } },
		.run = serve,
	},
	{ 0 },
};
