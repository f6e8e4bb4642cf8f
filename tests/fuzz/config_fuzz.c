// SPDX-License-Identifier: MIT
/* The configuration file. A mistake must name its line, and what is taken must write back the same.
 */
#include "cli/config/config.h"
#include "fuzz/fuzz.h"

/* No path that a fuzzer makes up may be opened, nor may the host's addresses count. */
MOCK(int, key_from_file, const char *path, struct key *key)
{
	return key_from_text(path, key);
}

MOCK(bool, route_is_local, const struct weir_addr *addr)
{
	(void)addr;
	return false;
}

static char *write_out(const struct config *config)
{
	json_object *sections = json_object_new_object();
	char *text = NULL;
	size_t length;
	FILE *out = open_memstream(&text, &length);

	require(out);
	sections_describe(sections, config, NULL, true);
	sections_print(sections, out);
	fclose(out);
	json_object_put(sections);
	return text;
}

static void check_written(const struct config *config)
{
	json_object *changes = json_object_new_array();
	char *text = write_out(config), *text_again;
	scoped_config *again = NULL;

	require(!config_file_parse(&again, "weir.ini", text));
	text_again = write_out(again);
	require(!strcmp(text, text_again));
	changes_describe(changes, config, again);
	require(!json_object_array_length(changes));
	config_each(entry, config, tenant)
		require(!memcmp(&entry->tenant, &config_tenant(again, entry->tenant.name)->tenant,
				sizeof(entry->tenant)));
	config_each(entry, config, job)
		require(!memcmp(&entry->job, &config_job(again, entry->job.name)->job,
				offsetof(struct weir_job, owner)));
	config_each(entry, config, service)
		require(!memcmp(&entry->service.config,
				&config_service(again, entry->service.config.name)->config,
				sizeof(entry->service.config)));
	json_object_put(changes);
	free(text);
	free(text_again);
}

void fuzz(struct input *input)
{
	scoped_config *config = NULL;
	int err = config_file_parse(&config, "etc/weir.ini", input_text(input));

	require(is_explained(err));
	if (err)
		require(!strncmp(last_error(), "line ", strlen("line ")));
	else
		check_written(config);
}
