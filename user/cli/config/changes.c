// SPDX-License-Identifier: MIT
#include "cli/config/changes.h"

#include <json-c/printbuf.h>

#include "cli/base/result.h"
#include "cli/config/sections.h"
#include "control/config/apply_jobs.h"
#include "control/config/apply_service.h"

/* The heading's name if it is of that noun, or NULL. */
static const char *name_in(const char *heading, const char *noun)
{
	size_t length = strlen(noun);

	return !strncmp(heading, noun, length) && heading[length] == ' ' ? heading + length + 1 :
									   NULL;
}

static const char *tenant_effect(const struct config_tenant *tenant,
				 const struct config_tenant *wanted)
{
	return tenant->in_use && !(wanted && tenant_can_become(tenant, wanted)) ? "its runs end" :
										  NULL;
}

static const char *job_effect(const struct config_job *job, const struct config_job *wanted)
{
	return job->in_use && !(wanted && job_can_become(job, wanted)) ? "its run ends" : NULL;
}

static const char *service_effect(const struct service *service, const struct service *wanted)
{
	return wanted && service_can_become(service, wanted) ? NULL : "requests in flight are lost";
}

/* What traffic will notice when that section of present changes or goes, or NULL. */
static const char *effect(const char *heading, const struct config *present,
			  const struct config *wanted)
{
	const char *job = name_in(heading, "job"), *service = name_in(heading, "service");
	const char *tenant = name_in(heading, "tenant");

	if (tenant)
		return tenant_effect(config_tenant(present, tenant), config_tenant(wanted, tenant));
	if (job)
		return job_effect(config_job(present, job), config_job(wanted, job));
	if (service)
		return service_effect(config_service(present, service),
				      config_service(wanted, service));
	return name_in(heading, "interface") ? "Weir's packets there are lost" : NULL;
}

static void compare_setting(struct printbuf *text, const char *key, const char *old,
			    const char *new)
{
	const char *gap = text->bpos ? "; " : "";

	if (old && new && !strcmp(old, new))
		return;
	if (!strcmp(key, KEY_SETTING))
		sprintbuf(text, "%s%s key", gap, old ? "another" : "a");
	else if (!old)
		sprintbuf(text, "%s%s %s", gap, key, new);
	else if (!new)
		sprintbuf(text, "%sno %s", gap, key);
	else
		sprintbuf(text, "%s%s %s -> %s", gap, key, old, new);
}

/* old may be NULL. */
static void compare_sections(struct printbuf *text, json_object *old, json_object *new)
{
	json_object_object_foreach(new, key, value)
		compare_setting(text, key, text_at(old, key), json_object_get_string(value));
	if (!old)
		return;
	json_object_object_foreach(old, old_key, old_value)
		if (!text_at(new, old_key))
			compare_setting(text, old_key, json_object_get_string(old_value), NULL);
}

static void add_row(json_object *list, const char *action, const char *heading,
		    const char *settings, const char *noticed)
{
	json_object *row = list_object(list);

	put_text(row, "action", action);
	put_text(row, "section", heading);
	put_text(row, "effect", noticed);
	put_text(row, "settings", settings);
}

void changes_describe(json_object *list, const struct config *present, const struct config *wanted)
{
	json_object *before = json_object_new_object(), *after = json_object_new_object();
	struct printbuf *text = printbuf_new();

	sections_describe(before, present, wanted, true);
	sections_describe(after, wanted, present, true);
	json_object_object_foreach(before, old_heading, old_section)
		if (old_section && !json_object_object_get(after, old_heading))
			add_row(list, "remove", old_heading, NULL,
				effect(old_heading, present, wanted));
	json_object_object_foreach(after, heading, section) {
		json_object *old = json_object_object_get(before, heading);

		printbuf_reset(text);
		compare_sections(text, old, section);
		if (!old)
			add_row(list, "add", heading, text->bpos ? text->buf : NULL, NULL);
		else if (text->bpos)
			add_row(list, "change", heading, text->buf,
				effect(heading, present, wanted));
	}
	printbuf_free(text);
	json_object_put(before);
	json_object_put(after);
}

void change_sentence(json_object *row, char *sentence, size_t size)
{
	const char *settings = text_at(row, "settings"), *noticed = text_at(row, "effect");

	snprintf(sentence, size, "%s %s%s%s%s%s", text_at(row, "action"), text_at(row, "section"),
		 settings ? ": " : "", settings ?: "", noticed ? ", so " : "", noticed ?: "");
}
