// SPDX-License-Identifier: MIT
/* weir plan allreduce */

#include "cli/base/command.h"
#include "cli/tools/svg.h"
#include "control/job/jobs.h"
#include "plan/allreduce/cluster_file.h"
#include "plan/allreduce/forms.h"

#define MAX_KEY_FILE  255
#define SETTING_LEN   (1024 + WEIR_MAX_STRIPES * sizeof(struct series_text))
#define NOTABLE_ERROR 1e-3
/* What one core of a worker has streamed at MTU 1500: see Costs in docs/performance/performance.md.
 */
#define ONE_CORE_BITS_PER_S 8.2e9

static const char *const form_names[PLAN_FORMS] = { "one host", "hosts only", "boxes only",
						    "hosts and boxes" };

struct report {
	char job[WEIR_NAME_LEN];
	const char *key_file;
	bool each;
	struct cluster cluster;
	struct model model;
	enum plan_form form;
	struct plans plans;
	/* Those of the chosen form. */
	struct placement placement;
	struct forecast forecast;
	double ring_s;
};

/* Writes nothing for a node that needs no setting. */
typedef void setting_writer(const struct report *report, unsigned int node, char *text);

static const char *quote_for(const char *text)
{
	return text_is_word(text, "._-:/,~") ? "" : "'";
}

static void write_command(const struct report *report, unsigned int box, char *text)
{
	const struct cluster *cluster = &report->cluster;
	const char *quote = quote_for(report->key_file);

	for (unsigned int stripe = 0; stripe < report->placement.stripes; stripe++) {
		unsigned int parent = stripe_parents(cluster, &report->placement, stripe)[box];

		if (parent == NO_NODE && box != report->placement.roots[stripe])
			continue;
		text += sprintf(text, "weir job add %s --ranks %llu --key-file %s%s%s", report->job,
				(unsigned long long)cluster->ranks, quote, report->key_file, quote);
		if (report->forecast.slots > JOB_DEFAULT_SLOTS)
			text += sprintf(text, " --slots %u", report->forecast.slots);
		if (parent != NO_NODE) {
			struct series_text address = node_address(cluster, parent);

			quote = quote_for(address.text);
			sprintf(text, " --parent %s%s%s", quote, address.text, quote);
		}
		return;
	}
}

static bool hosts_add(const struct report *report)
{
	return report->form == PLAN_HOSTS || report->form == PLAN_BOTH;
}

static struct series_text first_host(const struct cluster *cluster)
{
	unsigned int node = 0;

	while (!node_is(cluster, node, NODE_HOST))
		node++;
	return node_names(cluster, node, 1);
}

static void write_environment(const struct report *report, unsigned int host, char *text)
{
	const struct cluster *cluster = &report->cluster;
	const char *quote = quote_for(report->key_file);

	if (hosts_add(report))
		text += sprintf(text, "MASTER_ADDR=%s WEIR_KEY_FILE=%s%s%s",
				first_host(cluster).text, quote, report->key_file, quote);
	if (report->form == PLAN_BOTH)
		text += sprintf(text, " WEIR_JOB=%s ", report->job);
	for (unsigned int stripe = 0; stripe < report->placement.stripes; stripe++) {
		unsigned int box = stripe_parents(cluster, &report->placement, stripe)[host];

		text += sprintf(text, "%s%s",
				stripe ? "," : "WEIR_ADDR=", node_address(cluster, box).text);
	}
}

/* Nodes that follow each other and have the same setting share a row, unless --each is given. */
static void describe_group(const struct report *report, const struct node_group *group,
			   setting_writer *write_setting, const char *key, json_object *list)
{
	char texts[2][SETTING_LEN] = { "" };
	json_object *row = NULL;
	unsigned int start = 0;

	for (unsigned int node = group->first; node < group->first + group->names.count; node++) {
		char *text = texts[node % 2];

		*text = '\0';
		write_setting(report, node, text);
		if (!*text)
			continue;
		if (report->each || strcmp(texts[0], texts[1]) != 0) {
			row = list_object(list);
			start = node;
		}
		put_text(row, "name", node_names(&report->cluster, start, node - start + 1).text);
		put_text(row, key, text);
	}
}

static void describe_settings(const struct report *report, json_object *result)
{
	json_object *boxes = put_list(result, "boxes"), *hosts = put_list(result, "hosts");

	for (unsigned int i = 0; i < report->cluster.group_count; i++) {
		const struct node_group *group = &report->cluster.groups[i];

		if (group->kind == NODE_BOX)
			describe_group(report, group, write_command, "command", boxes);
		else if (group->kind == NODE_HOST)
			describe_group(report, group, write_environment, "environment", hosts);
	}
	if (hosts_add(report))
		for_each_item(row, hosts)
			put_text(row, "command", "weir run -- COMMAND");
}

static void describe_forms(const struct report *report, json_object *list)
{
	for (enum plan_form form = PLAN_HOSTS; form < PLAN_FORMS; form++) {
		const struct form_plan *plan = &report->plans.of[form];
		json_object *row;

		if (!plan->possible)
			continue;
		row = list_object(list);
		put_text(row, "form", form_names[form]);
		put_real(row, "boxes_share", 1 - plan->placement.host_share, 3);
		put_real(row, "ms", plan->forecast.seconds * 1e3, 3);
		put_real(row, "speedup", report->ring_s / plan->forecast.seconds, 2);
	}
}

/* Draws the branches in front of each name, as tree(1) does. */
static void describe_outline(const struct outline *outline, json_object *list)
{
	for (const struct outline_line *line = outline->lines;
	     line < outline->lines + outline->count; line++) {
		char text[3 * OUTLINE_LINES + sizeof(line->name)];
		json_object *row = list_object(list);

		for (const struct outline_line *at = line; at->depth;
		     at = &outline->lines[at->above]) {
			static const char strokes[2][2][4] = { { "|  ", "   " }, { "|- ", "`- " } };

			memcpy(text + 3 * (at->depth - 1), strokes[at == line][at->last], 3);
		}
		memcpy(text + 3 * line->depth, &line->name, sizeof(line->name));
		put_text(row, "node", text);
		put_text(row, "role", line->about);
	}
}

static const char *plan_name(const struct report *report)
{
	static const char *const names[2][2] = { { "one box", "tree" },
						 { "stripes", "stripes of trees" } };

	if (!report->placement.stripes)
		return "no box";
	return names[report->placement.stripes > 1][report->forecast.levels > 1];
}

static void describe_bottleneck(const struct report *report, json_object *result)
{
	const struct forecast *forecast = &report->forecast;

	if (forecast->bottleneck == BOTTLENECK_WINDOW)
		put_format(result, "bottleneck", "the window of %u packets in a round trip",
			   forecast->slots - 1);
	else
		put_format(result, "bottleneck", "the %s of %s",
			   forecast->bottleneck == BOTTLENECK_LINK ? "uplink" : "limit",
			   node_names(&report->cluster, forecast->node, 1).text);
}

static void describe_forecast(const struct report *report, json_object *result)
{
	const struct forecast *forecast = &report->forecast;

	put_text(result, "form", form_names[report->form]);
	put_text(result, "plan", plan_name(report));
	put_number(result, "stripes", report->placement.stripes);
	put_number(result, "levels", forecast->levels);
	put_number(result, "unused_boxes", report->cluster.boxes - forecast->boxes);
	put_number(result, "ranks", report->cluster.ranks);
	put_number(result, "bytes", report->model.bytes);
	put_text(result, "figures", "predicted");
	put_real(result, "round_trip_us", forecast->round_trip_s * 1e6, 1);
	describe_bottleneck(report, result);
	put_real(result, "weir_ms", forecast->seconds * 1e3, 3);
	put_real(result, "ring_ms", report->ring_s * 1e3, 3);
	put_real(result, "speedup", report->ring_s / forecast->seconds, 2);
	put_text(result, "faster", report->ring_s < forecast->seconds ? "ring" : "weir");
}

static bool has_limits(const struct cluster *cluster)
{
	for (unsigned int i = 0; i < cluster->group_count; i++)
		if (cluster->groups[i].limit)
			return true;
	return false;
}

static void add_notes(const struct report *report, json_object *result)
{
	const struct cluster *cluster = &report->cluster;
	double rate = 8 * (double)report->model.bytes / report->forecast.seconds;
	/* The bound in docs/training/precision.md. */
	double error = (double)cluster->ranks * (double)cluster->ranks * 0x1p-24;

	if (report->ring_s < report->forecast.seconds)
		put_note(
			result,
			"a ring would win here: %.3f ms against %.3f ms; WEIR_PRECISION=half sends about half the bytes",
			report->ring_s * 1e3, report->forecast.seconds * 1e3);
	if (cluster->ranks > WEIR_MAX_SIZE)
		put_note(result, "this plan cannot run: it has %llu ranks, and a job at most %d",
			 (unsigned long long)cluster->ranks, WEIR_MAX_SIZE);
	if (error > NOTABLE_ERROR)
		put_note(
			result,
			"with this many ranks a float32 sum may be off by %.3g times its largest term; element precision is 32 times closer, and float64 far more",
			error);
	if (rate > ONE_CORE_BITS_PER_S && !has_limits(cluster))
		put_note(
			result,
			"each host would stream %.1f Gbit/s, and one core has managed %.1f; set 'limit' on hosts and boxes to count their CPUs",
			rate / 1e9, ONE_CORE_BITS_PER_S / 1e9);
}

static int draw(const struct report *report, const struct outline *outline, const char *path)
{
	char title[ERROR_LEN];

	snprintf(title, sizeof(title),
		 "Allreduce of %llu bytes by %s: %.3f ms predicted, a ring %.3f ms",
		 (unsigned long long)report->model.bytes,
		 hosts_add(report) ? form_names[report->form] : plan_name(report),
		 report->forecast.seconds * 1e3, report->ring_s * 1e3);
	return svg_write_outline(outline, title, path);
}

/* No link is crossed, so there is nothing to place, to predict or to draw. */
static int describe_one_host(const struct report *report, const char *svg, json_object *result)
{
	if (svg)
		return fail(EINVAL, "a plan for one host has no picture; leave --svg out");
	put_text(result, "form", form_names[PLAN_ONE_HOST]);
	put_number(result, "unused_boxes", report->cluster.boxes);
	put_number(result, "ranks", report->cluster.ranks);
	put_note(
		result,
		"the ranks sum in shared memory: start them as usual, with no WEIR_ADDR, no key and no root");
	return 0;
}

static int describe(const struct report *report, const char *svg, json_object *result)
{
	struct outline outline;
	int err;

	if (report->form == PLAN_ONE_HOST)
		return describe_one_host(report, svg, result);
	err = outline_draw(&outline, &report->cluster, &report->placement);
	if (err)
		return err;
	describe_settings(report, result);
	describe_outline(&outline, put_list(result, "picture"));
	describe_forms(report, put_list(result, "forms"));
	describe_forecast(report, result);
	add_notes(report, result);
	return svg ? draw(report, &outline, svg) : 0;
}

static int parse_options(const struct args *args, struct report *report, uint64_t *bytes)
{
	/* In the order of enum plan_form, from PLAN_HOSTS to PLAN_FORMS. */
	static const char *const choices[] = { "hosts", "boxes", "both", "best" };
	unsigned int choice = PLAN_FORMS - PLAN_HOSTS;
	int err = arg_size(args, "bytes", bytes);

	err = err ?: arg_choice(args, "form", choices, ARRAY_SIZE(choices), &choice);
	report->form = PLAN_HOSTS + choice;
	report->key_file = arg_text(args, "key-file") ?: "job.key";
	report->each = arg_text(args, "each");
	if (!err && !*bytes)
		return fail_usage("--bytes must be more than 0");
	if (!*report->key_file || strlen(report->key_file) > MAX_KEY_FILE ||
	    strchr(report->key_file, '\''))
		return fail_usage(
			"--key-file takes a path of up to %d characters, with no quote in it",
			MAX_KEY_FILE);
	if (err)
		return err;
	return as_usage(name_copy(report->job, sizeof(report->job),
				  arg_text(args, "job") ?: "train", "job"));
}

static int make_plan(struct report *report, const char *path, uint64_t bytes)
{
	struct inifile file;
	int err = inifile_load(&file, cluster_sections, path);

	err = err ?: cluster_read(&report->cluster, &file);
	inifile_free(&file);
	err = err ?: model_init(&report->model, &report->cluster, bytes);
	err = err ?: plan_forms(&report->model, report->form, &report->plans);
	if (err)
		return fail(-err, "%s: %s", path, last_error());
	report->form = report->plans.chosen;
	report->placement = report->plans.of[report->form].placement;
	report->forecast = report->plans.of[report->form].forecast;
	report->ring_s = predict_ring(&report->model);
	return 0;
}

static int allreduce(const struct args *args, json_object *result)
{
	struct report report = { 0 };
	uint64_t bytes = 16 << 20;
	int err = parse_options(args, &report, &bytes);

	err = err ?: make_plan(&report, args->words[0], bytes);
	err = err ?: describe(&report, arg_text(args, "svg"), result);
	plans_free(&report.plans);
	model_free(&report.model);
	cluster_free(&report.cluster);
	return err;
}

const struct command plan_allreduce_commands[] = {
	{
		.name = "plan allreduce",
		.usage = "FILE [--bytes SIZE] [--svg FILE]",
		.summary = "Choose how a cluster sums, and predict the time beside a ring's",
		.details = "FILE describes the cluster. Every node but the topmost has an uplink and its rate:\n"
			   "\n"
			   "  [switch tor]\n"
			   "  [host node{1-8}]\n"
			   "  uplink = tor\n"
			   "  rate = 10gbit\n"
			   "  [box agg{1-2}]\n"
			   "  uplink = tor\n"
			   "  rate = 40gbit\n"
			   "\n"
			   "A link may have a latency, a host ranks, a box an address, and either a limit. An\n"
			   "uplink may lead to a box. [network] takes mtu and family. Boxes are optional: it\n"
			   "compares the hosts under 'weir run', the boxes, and both. No privileges are needed.",
		.words = { 1, 1 },
		.options = {
			{ "bytes", "SIZE", "of the float32 vector (default 16M)", 0 },
			{ "form", "FORM", "what adds: hosts, boxes, both or best (the default)", 0 },
			{ "job", "JOB", "for the commands (default train)", 0 },
			{ "key-file", "FILE", "for the commands (default job.key)", 0 },
			{ "each", NULL, "give every box and host a row, in place of ranges", 0 },
			{ "svg", "FILE", "also draw the picture there", 0 },
		},
		.run = allreduce,
	},
	{ 0 },
};
