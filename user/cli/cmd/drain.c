// SPDX-License-Identifier: MIT
/* weir drain and weir undrain */
#include "control/drain.h"
#include "cli/cmd/cmd.h"

#define DEFAULT_IDLE_NS (3 * NS_PER_S)

static int parse_wait(const struct args *args, uint64_t *wait_ns, uint64_t *idle_ns)
{
	int err = arg_duration(args, "wait", wait_ns) ?: arg_duration(args, "idle", idle_ns);

	if (err)
		return err;
	if (!arg_text(args, "wait"))
		return arg_text(args, "idle") ? fail_usage("--idle goes with --wait") : 0;
	if (*wait_ns < *idle_ns)
		return fail_usage("--wait must be at least as long as --idle, by default 3s");
	return 0;
}

static int drain(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	uint64_t wait_ns = 0, idle_ns = DEFAULT_IDLE_NS;
	int err = parse_wait(args, &wait_ns, &idle_ns);

	err = err ?: state_open(&state, STATE_WRITE);
	err = err ?: drain_set(&state, true);
	put_flag(result, "draining", true);
	if (err || !arg_text(args, "wait"))
		return err;
	put_flag(result, "idle", true);
	return drain_wait(&state, idle_ns, wait_ns);
}

static int undrain(const struct args *args, json_object *result)
{
	scoped_state state;

	(void)args;
	put_flag(result, "draining", false);
	return state_open(&state, STATE_WRITE) ?: drain_set(&state, false);
}

const struct command drain_commands[] = {
	{
		.name = "drain",
		.usage = "[--wait TIME [--idle TIME]]",
		.summary = "Fail the readiness probe, so that traffic moves to another box",
		.details =
			"The box still serves all that reaches it. Whatever watches /ready of 'weir serve\n"
			"--http' moves the traffic. The box is idle once no job runs, no reply is due, and\n"
			"no request has come for a while.",
		.options = {
			{ "wait", "TIME", "wait until the box is idle; fail after that long", 0 },
			{ "idle", "TIME", "how long no request must come (default 3s)", 0 },
		},
		.run = drain,
	},
	{
		.name = "undrain",
		.usage = "",
		.summary = "Put a drained box back into use",
		.run = undrain,
	},
	{ 0 },
};
