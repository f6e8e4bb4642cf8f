// SPDX-License-Identifier: MIT
/* weir doctor */
#include "doctor/doctor.h"
#include "cli/base/command.h"
#include "cli/base/version.h"
#include "common/number.h"
#include "common/variable.h"
#include "doctor/worker.h"
#include "lib/internal.h"

enum role {
	ROLE_BOX,
	ROLE_WORKER,
	ROLES
};

static const char *const role_names[ROLES] = { "box", "worker" };
static const char *const verdict_names[VERDICTS] = { "ok", "warning", "failure", "not-checked" };

struct report {
	json_object *list;
	unsigned int counts[VERDICTS];
};

static void describe_figures(const struct figure *figures, json_object *object)
{
	for (const struct figure *figure = figures; figure->name; figure++)
		if (figure->text)
			put_text(object, figure->name, figure->text);
		else
			put_real(object, figure->name, figure->number, figure->decimals);
}

static void describe_finding(void *context, const struct finding *finding)
{
	struct report *report = context;
	json_object *row = list_object(report->list);

	report->counts[finding->verdict]++;
	put_text(row, "status", verdict_names[finding->verdict]);
	put_text(row, "check", finding->check);
	put_text(row, "subject", finding->subject);
	put_text(row, "message", finding->message);
	put_text(row, "fix", finding->fix.command[0] ? finding->fix.command : NULL);
	put_text(row, "fix_on", finding->fix.on);
	if (finding->figures)
		describe_figures(finding->figures, put_object(row, "figures"));
}

/* A finding may quote names that others chose, so it is made safe for a terminal. */
static const char *defused(char *buffer, json_object *row, const char *key)
{
	snprintf(buffer, ERROR_LEN, "%s", text_at(row, key));
	return text_defuse(buffer);
}

/* The cursor is at indent. Lines break between words, and a word that is too long stays whole. */
static void print_wrapped(const char *text, int indent)
{
	size_t room = MAX(terminal_columns(stdout) - indent, 1);

	for (const char *gap; strlen(text) > room; text = gap + 1) {
		gap = memrchr(text, ' ', room + 1) ?: strchr(text, ' ');
		if (!gap)
			break;
		printf("%.*s\n%*s", (int)(gap - text), text, indent, "");
	}
	puts(text);
}

/* Findings have their own layout, as their sentences and commands are too long for a table. */
static void print_findings(json_object *result)
{
	char buffer[ERROR_LEN];

	for_each_item(row, put_list(result, "findings")) {
		int indent = printf("%-12s %-15s ", text_at(row, "status"), text_at(row, "check"));
		const char *host = text_at(row, "fix_on");

		print_wrapped(defused(buffer, row, "message"), indent);
		if (text_at(row, "fix"))
			printf("%*sfix%s%s: %s\n", indent, "", host ? " on " : "", host ?: "",
			       defused(buffer, row, "fix"));
	}
}

static int choose_role(const struct args *args, unsigned int *role)
{
	bool box = args->count || arg_text(args, "worker-rate");
	bool worker = arg_text(args, "addr") || arg_text(args, "job") ||
		      arg_text(args, "timeout") || arg_text(args, "measure") ||
		      arg_text(args, "time");
	bool has_variables = options_are_in_environment() || variable_text("MASTER_ADDR");
	int err;

	*role = worker || (!box && has_variables) ? ROLE_WORKER : ROLE_BOX;
	err = arg_choice(args, "role", role_names, ROLES, role);
	if (!err && (*role == ROLE_BOX ? worker : box))
		return fail_usage(
			"interfaces and --worker-rate are for a box; --addr, --job, --timeout and --measure for a worker");
	return err;
}

static int as_box(const struct args *args, const struct findings *findings)
{
	const char *text = arg_text(args, "worker-rate");
	uint64_t rate = 0;

	if (text && (!parse_bit_rate(text, &rate) || !rate))
		return fail_usage("--worker-rate takes a rate such as 25gbit, not '%s'", text);
	return examine_box(findings, args->words, args->count, rate);
}

/* The doctor takes 0 for its default, so a time of 0 goes as 1 ns, which it refuses. */
static int read_time(const struct args *args, const char *name, uint64_t *ns)
{
	int err = arg_duration(args, name, ns);

	*ns += arg_text(args, name) && !*ns;
	return err;
}

static int as_worker(const struct args *args, const struct findings *findings)
{
	struct worker_exam wanted = { .addr = arg_text(args, "addr"),
				      .job = arg_text(args, "job"),
				      .measures = arg_text(args, "measure"),
				      .release = release_text() };
	int err = read_time(args, "timeout", &wanted.timeout_ns) ?:
			  read_time(args, "time", &wanted.time_ns);

	return err ?: as_usage(examine_worker(findings, &wanted));
}

static int doctor(const struct args *args, json_object *result)
{
	struct report report = { 0 };
	const struct findings findings = { describe_finding, &report };
	unsigned int role, failures, warnings;
	int err = choose_role(args, &role);

	if (err)
		return err;
	put_text(result, "role", role_names[role]);
	report.list = put_list(result, "findings");
	err = role == ROLE_BOX ? as_box(args, &findings) : as_worker(args, &findings);
	failures = report.counts[VERDICT_FAILURE];
	warnings = report.counts[VERDICT_WARNING];
	put_number(result, "failures", failures);
	put_number(result, "warnings", warnings);
	if (err || !(failures || (warnings && arg_text(args, "strict"))))
		return err;
	return fail(EFINDINGS, "this %s has %u failure%s and %u warning%s", role_names[role],
		    failures, plural(failures), warnings, plural(warnings));
}

const struct command doctor_commands[] = {
	{
		.name = "doctor",
		.usage = "[IFACE...] | [--addr HOST[:PORT]] [--job JOB] [--measure]",
		.summary = "Check a box or a worker, and say how to fix what is wrong",
		.details =
			"It changes nothing. On a box it checks the named interfaces, else the attached ones,\n"
			"else all that are up; without root, as far as it can. With WEIR_ADDR, WEIR_JOB, a key\n"
			"or MASTER_ADDR in the environment it checks a worker, and names the form that it\n"
			"would take. That needs no privileges, and takes no seat in the job. A failure makes\n"
			"the exit status 1. In a fix, fill in the capitals.\n"
			"With --measure it also sends allreduces through each box, on each path that a worker\n"
			"can take, and checks their sums. It reports the rate, the losses, the cores used and\n"
			"both hosts' versions and drivers, and no secret, so you can paste it into a bug report.",
		.words = { 0, INT_MAX },
		.options = {
			{ "role", "ROLE", "box or worker (default: from the rest)", 0 },
			{ "strict", NULL, "exit with status 1 for a warning too", 0 },
			{ "worker-rate", "RATE", "of a worker's link (default: the box's fastest)", 0 },
			{ "addr", "HOST[:PORT]", "the box (default WEIR_ADDR)", 0 },
			{ "job", "JOB", "the job (default WEIR_JOB)", 0 },
			{ "timeout", "TIME", "for each answer of a box (default 5s)", 0 },
			{ "measure", NULL, "time each path through each box", 0 },
			{ "time", "TIME", "for each path (default 1s, or one call if the box is in use)", 0 },
		},
		.run = doctor,
		.print = print_findings,
	},
	{ 0 },
};
