// SPDX-License-Identifier: MIT
/* weir showconf */
#include "cli/cmd/cmd.h"
#include "cli/config/config.h"

static int read_present(struct config **config)
{
	scoped_state state;

	return state_open(&state, STATE_READ) ?: config_read(config, &state);
}

/* Weir checks the other names as they are given, but the kernel allows an interface almost any. */
static void note_odd_interfaces(const struct config *config, json_object *result)
{
	config_each(entry, config, interface)
		if (!config_file_can_name(entry->name))
			put_note(
				result,
				"a file cannot name the interface %s; rename it with 'ip link set'",
				entry->name);
}

static int showconf(const struct args *args, json_object *result)
{
	scoped_config *config = NULL;
	json_object *sections;
	int err = read_present(&config);

	if (err)
		return err;
	note_odd_interfaces(config, result);
	sections = put_object(result, "sections");
	sections_describe(sections, config, NULL, arg_text(args, "keys"));
	if (!args->json) {
		sections_print(sections, stdout);
		json_object_object_del(result, "sections");
	}
	return 0;
}

const struct command showconf_commands[] = {
	{
		.name = "showconf",
		.usage = "[--keys]",
		.summary = "Write what is set up as a configuration file",
		.details =
			"Applying that file changes nothing. To restore from it after a reboot, it needs\n"
			"--keys, or a key-file for each job and tenant.",
		.options = { { "keys", NULL,
			       "include the keys' digests, which are as secret as the keys", 0 } },
		.run = showconf,
	},
	{ 0 },
};
