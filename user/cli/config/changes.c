// SPDX-License-Identifier: MIT
/* The difference between two configurations, for the user to read. It never shows a key. */
#include <json-c/printbuf.h>

#include "cli/config/config.h"
#include "control/attach/modes.h"
#include "control/config/apply_jobs.h"
#include "control/config/apply_service.h"

/* The heading's name if it is of that noun, or NULL. */
static const char *name_in(const char *heading, const char *noun)
{
	size_t length = strlen(noun);

	return !strncmp(heading, noun, length) && heading[length] == ' ' ? heading + length + 1 :
									   NULL;
}

/* What traffic will notice when that section of present changes or goes, or NULL. */
static const char *effect_of(const char *heading, const struct config *present,
			     const struct config *wanted)
{
	const char *name;

	if ((name = name_in(heading, "tenant"))) {
		const struct config_tenant *before = config_tenant(present, name);
		const struct config_tenant *after = config_tenant(wanted, name);

		return before->in_use && !(after && tenant_can_become(before, after)) ?
			       "its runs end" :
			       NULL;
	}
	if ((name = name_in(heading, "job"))) {
		const struct config_job *before = config_job(present, name);
		const struct config_job *after = config_job(wanted, name);

		return before->in_use && !(after && job_can_become(before, after)) ?
			       "its run ends" :
			       NULL;
	}
	if ((name = name_in(heading, "service"))) {
		const struct service *before = config_service(present, name);
		const struct service *after = config_service(wanted, name);

		return after && service_can_become(before, after) ? NULL :
								    "requests in flight are lost";
	}
	if (!(name = name_in(heading, "interface")))
		return NULL;
	config_each(before, present, interface) {
		const struct config_interface *after = config_interface(wanted, before->index);

		if (!strcmp(before->name, name) && after &&
		    modes_can_change(before->mode_in_use, after->mode))
			return NULL;
	}
	return "Weir's packets there are lost";
}

static void compare_setting(struct printbuf *text, const char *key, const char *before,
			    const char *after)
{
	const char *gap = text->bpos ? "; " : "";

	if (before && after && !strcmp(before, after))
		return;
	if (!strcmp(key, KEY_SETTING))
		sprintbuf(text, "%s%s key", gap, before ? "another" : "a");
	else if (!before)
		sprintbuf(text, "%s%s %s", gap, key, after);
	else if (!after)
		sprintbuf(text, "%sno %s", gap, key);
	else
		sprintbuf(text, "%s%s %s -> %s", gap, key, before, after);
}

/* Lists the settings that differ. before is NULL for a new section. */
static void compare_sections(struct printbuf *text, json_object *before, json_object *after)
{
	json_object_object_foreach(after, key, value)
		compare_setting(text, key, text_at(before, key), json_object_get_string(value));
	if (!before)
		return;
	json_object_object_foreach(before, old_key, old_value)
		if (!text_at(after, old_key))
			compare_setting(text, old_key, json_object_get_string(old_value), NULL);
}

static void add_row(json_object *list, const char *action, const char *heading,
		    const char *settings, const char *effect)
{
	json_object *row = list_object(list);

	put_text(row, "action", action);
	put_text(row, "section", heading);
	put_text(row, "effect", effect);
	put_text(row, "settings", settings);
}

void changes_describe(json_object *list, const struct config *present, const struct config *wanted)
{
	scoped_object *old_sections = json_object_new_object();
	scoped_object *new_sections = json_object_new_object();
	struct printbuf *text = printbuf_new();

	sections_describe(old_sections, present, wanted, true);
	sections_describe(new_sections, wanted, present, true);
	json_object_object_foreach(old_sections, old_heading, old_section)
		if (old_section && !json_object_object_get(new_sections, old_heading))
			add_row(list, "remove", old_heading, NULL,
				effect_of(old_heading, present, wanted));
	json_object_object_foreach(new_sections, heading, section) {
		json_object *before = json_object_object_get(old_sections, heading);

		printbuf_reset(text);
		compare_sections(text, before, section);
		if (!before)
			add_row(list, "add", heading, text->bpos ? text->buf : NULL, NULL);
		else if (text->bpos)
			add_row(list, "change", heading, text->buf,
				effect_of(heading, present, wanted));
	}
	printbuf_free(text);
}

void change_sentence(json_object *row, char *sentence, size_t size)
{
	const char *settings = text_at(row, "settings"), *effect = text_at(row, "effect");

	snprintf(sentence, size, "%s %s%s%s%s%s", text_at(row, "action"), text_at(row, "section"),
		 settings ? ": " : "", settings ?: "", effect ? ", so " : "", effect ?: "");
}
