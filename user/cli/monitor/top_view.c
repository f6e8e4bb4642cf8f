// SPDX-License-Identifier: MIT
/* Writes a frame of 'weir top' as text. */
#include <string.h>

#include "cli/monitor/monitor.h"
#include "common/util.h"

/* A table's title and its heading. */
#define TITLE_LINES 2
/* A weight above any rate, so that rows in trouble are the last to be left out. */
#define URGENT 1e12

static const char *const counters[] = { "packets_per_s", "drops_per_s", "refused_joins_per_s" };

static bool text_is(json_object *row, const char *key, const char *text)
{
	return !strcmp(text_at(row, key), text);
}

static double real_at(json_object *row, const char *key)
{
	return json_object_get_double(json_object_object_get(row, key));
}

static double weigh_job(json_object *row)
{
	bool troubled = list_length(json_object_object_get(row, "waiting_for")) ||
			json_object_object_length(json_object_object_get(row, "late_per_s"));

	return URGENT * (troubled + !text_is(row, "state", "idle")) + real_at(row, "mbit_per_s");
}

static double weigh_requests(json_object *row)
{
	return real_at(row, "requests_per_s");
}

static double weigh_queue(json_object *row)
{
	bool troubled = !text_is(row, "health", "ok") && !text_is(row, "health", "slow");
	double depth = real_at(row, "depth");

	return URGENT * (troubled ? UINT16_MAX + 1 : depth) + weigh_requests(row);
}

static const struct table {
	const char *key;
	double (*weigh)(json_object *row);
} tables[] = {
	{ "jobs", weigh_job },
	{ "services", weigh_requests },
	{ "types", weigh_requests },
	{ "queues", weigh_queue },
};

/* The tables take a row in turn, so a short one leaves its room to the others. */
static void share_lines(json_object *frame, size_t lines, size_t *shown)
{
	for (bool more = true; more;) {
		more = false;
		for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
			size_t needed = shown[i] ? 1 : 1 + TITLE_LINES;

			if (needed > lines ||
			    shown[i] == list_length(put_list(frame, tables[i].key)))
				continue;
			lines -= needed;
			shown[i]++;
			more = true;
		}
	}
}

static void write_table(const struct table *table, json_object *frame, size_t shown, FILE *out)
{
	json_object *all = put_list(frame, table->key), *rows;
	scoped_object *view = json_object_new_object();
	char title[64];

	snprintf(title, sizeof(title), shown < list_length(all) ? "%s (%zu of %zu)" : "%s",
		 table->key, shown, list_length(all));
	rows = put_list(view, title);
	for_each_item(row, all)
		json_object_array_add(rows, json_object_get(row));
	list_keep_heaviest(rows, shown, table->weigh);
	result_write_fields(view, out);
}

void top_view_write(json_object *frame, size_t lines, FILE *out)
{
	scoped_object *head = json_object_new_object();
	size_t shown[ARRAY_SIZE(tables)] = { 0 };
	const time_t when = (time_t)real_at(frame, "time");
	char clock[16];

	strftime(clock, sizeof(clock), "%T", localtime_r(&when, &(struct tm){ 0 }));
	fprintf(out, "%s  controller: %s  slots: %s of %s%s\n", clock, text_at(frame, "controller"),
		text_at(frame, "slots_held"), text_at(frame, "slots"),
		number_at(frame, "draining") ? "  draining" : "");
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		json_object_object_add(head, counters[i],
				       json_object_get(json_object_object_get(frame, counters[i])));
	result_write_fields(head, out);
	share_lines(frame, lines - MIN(lines, 1 + ARRAY_SIZE(counters)), shown);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (shown[i])
			write_table(&tables[i], frame, shown[i], out);
}
