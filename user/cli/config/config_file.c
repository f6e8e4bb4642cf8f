// SPDX-License-Identifier: MIT
/*
 * Reads a configuration file. A section stands for an "add" command: its heading has the command's
 * words, and its settings are the command's options. So a new option needs no code here.
 */
#include "cli/base/version.h"
#include "cli/cmd/job_options.h"
#include "cli/config/config.h"
#include "common/inifile.h"
#include "common/number.h"
#include "common/spelling.h"
#include "common/text.h"
#include "control/service/backends.h"

#define MAX_WORDS 2

_Static_assert(MAX_OPTIONS <= INIFILE_MAX_KEYS, "a section holds all of a command's options");

static int too_many(const char *nouns, int most)
{
	return fail(ENOSPC, "Weir takes at most %d %s", most, nouns);
}

bool config_file_can_name(const char *interface)
{
	for (const char *c = interface; *c; c += text_next(c).length)
		if (!text_next(c).harmless)
			return false;
	return !strpbrk(interface, "[]") && !strchr("#;\"'", *interface);
}

static int read_interface(struct config *config, const struct args *args, unsigned int line)
{
	struct config_interface *entry;

	if (config->interface_count == WEIR_MAX_PORTS)
		return too_many("interfaces", WEIR_MAX_PORTS);
	if (strlen(args->words[0]) >= IF_NAMESIZE || strchr(args->words[0], ' '))
		return fail(EINVAL, "an interface's name is one word of up to %d characters",
			    IF_NAMESIZE - 1);
	if (!config_file_can_name(args->words[0]))
		return fail(EINVAL,
			    "a file cannot name the interface %s; rename it with 'ip link set'",
			    args->words[0]);
	entry = &config->interfaces[config->interface_count++];
	snprintf(entry->name, sizeof(entry->name), "%s", args->words[0]);
	entry->line = line;
	entry->mode_given = arg_text(args, "mode");
	return mode_from_args(args, &entry->mode);
}

static int read_key(const struct args *args, struct config_key *key)
{
	key->given = key_is_given(args);
	return key->given ? key_from_args(args, &key->key) : 0;
}

static int read_tenant(struct config *config, const struct args *args, unsigned int line)
{
	struct config_tenant *entry;

	if (config->tenant_count == WEIR_MAX_TENANTS)
		return too_many("tenants", WEIR_MAX_TENANTS);
	entry = &config->tenants[config->tenant_count++];
	entry->line = line;
	return tenant_from_args(args, &entry->tenant) ?: read_key(args, &entry->key);
}

static int read_job(struct config *config, const struct args *args, unsigned int line)
{
	struct config_job *entry;

	if (config->job_count == WEIR_MAX_JOBS)
		return too_many("jobs", WEIR_MAX_JOBS);
	entry = &config->jobs[config->job_count++];
	entry->line = line;
	return job_from_args(args, &entry->job) ?: read_key(args, &entry->key);
}

static int read_service(struct config *config, const struct args *args, unsigned int line)
{
	struct config_service *entry;

	if (config->service_count == WEIR_MAX_SERVICES)
		return too_many("services", WEIR_MAX_SERVICES);
	entry = &config->services[config->service_count++];
	entry->line = line;
	entry->service.plan = EMPTY_PLAN;
	return service_from_args(args, &entry->service.config);
}

static int find_service(struct config *config, const char *name, struct config_service **found)
{
	struct spelling spelling = { .typed = name };

	config_each(entry, config, service) {
		*found = entry;
		if (!strcmp(entry->service.config.name, name))
			return 0;
		spelling_offer(&spelling, entry->service.config.name);
	}
	if (!spelling.nearest)
		return fail(ENOENT, "the file has no [service %s]", name);
	return fail(ENOENT, "the file has no [service %s]; did you mean '%s'?", name,
		    spelling.nearest);
}

/* A server may be several ranges of ports, as it is once queues were deleted from its middle. */
static int define_server(struct service *service, const char *list)
{
	char *copy = strdup(list), *rest = NULL;
	int server = copy ? 0 : fail(ENOMEM, "out of memory");
	struct backend backend;

	for (const char *range = copy ? strtok_r(copy, ", ", &rest) : NULL; range && server >= 0;
	     range = strtok_r(NULL, ", ", &rest))
		server =
			backend_parse(range, &backend) ?: backend_define(service, &backend, server);
	free(copy);
	return server ? MIN(server, 0) : fail(EINVAL, "a backend needs an address");
}

static int read_backend(struct config *config, const struct args *args, unsigned int line)
{
	struct config_service *entry = NULL;
	unsigned int count = 0;
	int err = find_service(config, args->words[0], &entry);

	err = err ?: define_server(&entry->service, args->words[1]);
	if (err)
		return err;
	for_each_queue(i, &entry->service)
		entry->queue_lines[i] = entry->queue_lines[i] ?: line;
	config_each(other, config, service)
		for_each_queue(i, &other->service)
			count++;
	return count > WEIR_MAX_QUEUES ? too_many("queues", WEIR_MAX_QUEUES) : 0;
}

static int read_group(struct config *config, const struct args *args, unsigned int line)
{
	struct config_service *entry = NULL;
	int err = find_service(config, args->words[0], &entry);

	(void)line;
	return err ?: group_from_args(args, &entry->service);
}

/*
 * Sections are read in this order, whatever the file's, so that a backend finds its service. Each
 * table's first command is its "add", and gives the section's settings.
 */
static const struct noun {
	const char *word;
	const char *heading;
	const struct command *command;
	int (*read)(struct config *config, const struct args *args, unsigned int line);
} nouns[] = {
	{ "interface", "NAME", attach_commands, read_interface },
	{ "tenant", "NAME", tenant_commands, read_tenant },
	{ "job", "NAME", job_commands, read_job },
	{ "service", "NAME", service_commands, read_service },
	{ "backend", "SERVICE ADDR:PORT[-PORT]", backend_commands, read_backend },
	{ "group", "SERVICE NAME", group_commands, read_group },
};

#define WEIR_SECTION ARRAY_SIZE(nouns)

struct reader {
	const char *path;
	struct inifile_kind kinds[WEIR_SECTION + 2];
	struct inifile file;
};

/* Makes a kind of section from each command's options. One whose value has ",..." is a list. */
static void reader_init(struct reader *reader, const char *path)
{
	*reader = (struct reader){ .path = path };
	reader->kinds[WEIR_SECTION] = (struct inifile_kind){ "weir", .keys = { "version" } };
	for (size_t i = 0; i < ARRAY_SIZE(nouns); i++) {
		const struct option_spec *specs = nouns[i].command->options;
		struct inifile_kind *kind = &reader->kinds[i];

		*kind = (struct inifile_kind){ nouns[i].word, .named = true };
		for (int key = 0; key < MAX_OPTIONS && specs[key].name; key++) {
			kind->keys[key] = specs[key].name;
			if (specs[key].value && strstr(specs[key].value, ",..."))
				kind->lists |= 1U << key;
		}
	}
}

/*
 * A relative path counts from the file's folder, since systemd and a shell work in different ones.
 */
static int resolve_path(struct inifile_value *value, const char *path)
{
	const char *slash = strrchr(path, '/');
	char *whole;

	if (!slash || *value->text == '/')
		return 0;
	if (asprintf(&whole, "%.*s/%s", (int)(slash - path), path, value->text) < 0)
		return fail(ENOMEM, "out of memory");
	free(value->text);
	value->text = whole;
	return 0;
}

static int take_options(struct args *args, struct inifile_section *section, const char *path)
{
	int err = 0;

	for (int i = 0; i < MAX_OPTIONS && !err; i++) {
		const struct option_spec *spec = &args->command->options[i];
		bool given = section->values[i].text;

		if (given && !spec->value)
			err = inifile_flag(section, spec->name, &given);
		else if (given && !strcmp(spec->value, "FILE"))
			err = resolve_path(&section->values[i], path);
		args->values[i] = given ? section->values[i].text : NULL;
	}
	return err;
}

/* Cuts the heading's name, in place, into the command's words. The last takes all that is left. */
static int take_words(struct args *args, const char **words, const struct noun *noun,
		      struct inifile_value *name)
{
	char *rest = name->text;

	for (; args->count < noun->command->words.min - 1; args->count++)
		words[args->count] = strsep(&rest, " ");
	words[args->count++] = rest;
	args->words = words;
	return rest ? 0 : fail_line(name->line, "write this as [%s %s]", noun->word, noun->heading);
}

/*
 * Rewords a command's error for the file. It gets the line of the option that was read last, or
 * else of the heading, and options lose their dashes.
 */
static int fail_in_section(const struct inifile_section *section, const char *last_read, int err)
{
	unsigned int line = section->name.line;
	char sentence[ERROR_LEN], *out = sentence;

	for (int i = 0; i < INIFILE_MAX_KEYS; i++)
		if (last_read && section->values[i].text == last_read)
			line = section->values[i].line;
	for (const char *c = last_error(); *c; *out++ = *c++)
		if ((out == sentence || out[-1] == ' ') && !strncmp(c, "--", 2) && c[2])
			c += 2;
	*out = '\0';
	return fail(err == -EUSAGE ? EINVAL : -err, "line %u: %s", line, sentence);
}

static int read_section(struct config *config, const struct noun *noun,
			struct inifile_section *section, const char *path)
{
	const char *words[MAX_WORDS], *last_read = NULL;
	struct args args = { .command = noun->command, .last_read = &last_read };
	int err = take_words(&args, words, noun, &section->name);

	err = err ?: take_options(&args, section, path);
	if (err)
		return err;
	err = noun->read(config, &args, section->name.line);
	return err ? fail_in_section(section, last_read, err) : 0;
}

/* Refuses a repeated heading. A repeated backend or group is left for its service to refuse. */
static int check_is_first(const struct inifile *file, const struct inifile_section *section)
{
	for (const struct inifile_section *other = file->sections; other < section; other++)
		if (other->kind == section->kind && !strcmp(other->name.text, section->name.text))
			return fail_line(section->name.line, "[%s %s] is on line %u already",
					 section->kind->word, section->name.text, other->name.line);
	return 0;
}

static int read_sections(struct config *config, struct reader *reader, size_t kind)
{
	const struct inifile *file = &reader->file;
	int err = 0;

	for (unsigned int i = 0; i < file->count && !err; i++) {
		if (file->sections[i].kind != &reader->kinds[kind])
			continue;
		err = nouns[kind].command->words.min > 1 ? 0 :
							   check_is_first(file, &file->sections[i]);
		err = err ?: read_section(config, &nouns[kind], &file->sections[i], reader->path);
	}
	return err;
}

/* A newer version is reported in place of parse_err, since it explains whatever else is unknown. */
static int check_version(const struct reader *reader, int parse_err)
{
	const struct inifile_value *value = NULL;
	uint64_t version = 0;

	for (unsigned int i = 0; i < reader->file.count; i++)
		if (reader->file.sections[i].kind == &reader->kinds[WEIR_SECTION])
			value = inifile_get(&reader->file.sections[i], "version");
	if (value && !parse_number(value->text, 1, UINT32_MAX, &version))
		return fail_line(value->line, "version takes a number, such as %d, not '%s'",
				 CONFIG_VERSION, value->text);
	if (version > CONFIG_VERSION)
		return fail(
			EPROTO,
			"line %u: the file has configuration version %s, and this weir knows up to version %d; use a newer weir",
			value->line, value->text, CONFIG_VERSION);
	if (parse_err || value)
		return parse_err;
	/* Requiring a version also keeps a file emptied by accident from deleting everything. */
	return fail_line(1U, "the file must start with [weir] and 'version = %d'", CONFIG_VERSION);
}

static int read_config(struct config **config, struct reader *reader, int parse_err)
{
	int err = check_version(reader, parse_err);

	*config = NULL;
	err = err ?: config_new(config);
	for (size_t kind = 0; kind < ARRAY_SIZE(nouns) && !err; kind++)
		err = read_sections(*config, reader, kind);
	inifile_free(&reader->file);
	return err;
}

int config_file_load(struct config **config, const char *path)
{
	struct reader reader;

	reader_init(&reader, path);
	return read_config(config, &reader, inifile_load(&reader.file, reader.kinds, path));
}

int config_file_parse(struct config **config, const char *path, const char *text)
{
	struct reader reader;

	reader_init(&reader, path);
	return read_config(config, &reader, inifile_parse(&reader.file, reader.kinds, text));
}
