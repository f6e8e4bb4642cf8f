// SPDX-License-Identifier: MIT
#include "doctor/measure.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

/* With two, the box has to add, and to copy each result. More would only share this host's link. */
#define RANKS	      2
#define USUAL_TIME_NS NS_PER_S
/* How long it watches for a service's requests, before it sends anything. */
#define WATCH_MS 100
/* The kernel counts CPU time in ticks of 10 ms, which say little of a shorter time than this. */
#define LEAST_CPU_MS	100
#define WARNING_PERCENT 1.0
#define MOST_FIGURES	64
#define BITS_PER_GBIT	1e9
#define FIX_ASK_BOX	fix_on("the box", "weir doctor")

static const struct path paths[] = {
	{ "batches", WEIR_COLLECTIVE_ALLREDUCE, .sends_singly = false },
	{ "single packets", WEIR_COLLECTIVE_ALLREDUCE, .sends_singly = true },
	{ "standard payloads", WEIR_COLLECTIVE_ALLREDUCE, .has_standard_payload = true },
	/* Each result goes to one rank. XDP copies those one by one, and never merges them. */
	{ "directed results", WEIR_COLLECTIVE_REDUCE_SCATTER, .sends_singly = false },
	{ "small calls", WEIR_COLLECTIVE_ALLREDUCE, .is_small = true },
};

/* A finding's sentence and figures, as they are put together. */
struct report {
	char message[ERROR_LEN];
	struct figure figures[MOST_FIGURES + 1];
	struct fact texts[MOST_FIGURES];
	unsigned int count;
};

__attribute__((format(printf, 2, 3))) static void say(struct report *report, const char *format,
						      ...)
{
	const size_t used = strlen(report->message);
	va_list args;

	va_start(args, format);
	vsnprintf(report->message + used, sizeof(report->message) - used, format, args);
	va_end(args);
}

/* Adds a figure, which is the number if text is NULL. Returns the number. */
static double note_figure(struct report *report, const char *name, const char *text, double number,
			  int decimals)
{
	struct fact *copy = &report->texts[report->count];

	if (report->count == MOST_FIGURES)
		return number;
	snprintf(copy->name, sizeof(copy->name), "%.*s", (int)sizeof(copy->name) - 1, name);
	snprintf(copy->value, sizeof(copy->value), "%s", text ?: "");
	report->figures[report->count++] =
		(struct figure){ copy->name, text ? copy->value : NULL, number, decimals };
	return number;
}

static double note(struct report *report, const char *name, double number, int decimals)
{
	return note_figure(report, name, NULL, number, decimals);
}

static void submit(const struct measured_box *target, const char *check, enum verdict verdict,
		   struct fix fix, const struct report *report)
{
	const struct address_text subject = endpoint_text(target->box);

	target->findings->take(target->findings->context,
			       &(struct finding){ verdict, check, subject.text, report->message,
						  fix, report->figures });
}

static double rise(const struct facts *before, const struct facts *after, const char *name)
{
	const uint64_t then = facts_number(before, name), now = facts_number(after, name);

	return (double)(now - MIN(now, then));
}

static void say_drops(struct report *report, const char *end, const struct facts *before,
		      const struct facts *after)
{
	char name[sizeof("here_") + sizeof(struct fact)];
	bool any = false;
	struct fact fact;

	say(report, "; drops %s:", end);
	for (const char *cursor = after->text; facts_next(&cursor, &fact);) {
		const double count = rise(before, after, fact.name);

		if (strncmp(fact.name, FACT_DROPS, strlen(FACT_DROPS)) != 0 || !count)
			continue;
		snprintf(name, sizeof(name), "%s_%s", end, fact.name);
		say(report, " %s %.0f", fact.name + strlen(FACT_DROPS),
		    note(report, name, count, 0));
		any = true;
	}
	say(report, "%s", any ? "" : " none");
}

static double cores(const struct facts *before, const struct facts *after, const char *name)
{
	return rise(before, after, name) / MAX(rise(before, after, FACT_COUNT "ms"), 1);
}

static void say_cores(struct report *report, const struct sample *before,
		      const struct sample *after)
{
	const uint64_t ns = after->ns - before->ns;

	if (ns < LEAST_CPU_MS * NS_PER_MS) {
		say(report, "; too short to count cores");
		return;
	}
	say(report, "; cores here %.2f",
	    note(report, "cores_here", cores(&before->here, &after->here, FACT_COUNT "busy_ms"),
		 2));
	say(report, " (its ranks %.2f)",
	    note(report, "cores_of_ranks",
		 (double)(after->process_ns - before->process_ns) / (double)ns, 2));
	say(report, ", box %.2f",
	    note(report, "cores_box", cores(&before->box, &after->box, FACT_COUNT "busy_ms"), 2));
	say(report, " (interrupts %.2f)",
	    note(report, "cores_box_interrupts",
		 cores(&before->box, &after->box, FACT_COUNT "interrupt_ms"), 2));
}

/* Returns the percentage of the packets that were sent again. */
static double say_losses(struct report *report, const struct trial *trial)
{
	const struct sample *before = &trial->before, *after = &trial->after;
	const size_t payload = trial->path->is_small ? WEIR_LINE : trial->session.payload;
	const double packets = (double)(after->bytes_sent - before->bytes_sent) * trial->ranks /
			       (double)(sizeof(struct weir_hdr) + payload);
	const double resent = note(report, "resent", (double)trial->tally.resent, 0);
	const double percent = note(report, "resent_percent", 100 * resent / MAX(packets, 1), 2);

	say(report, "; %.0f packets sent again (%.2f%%), and %.0f results", resent, percent,
	    note(report, "results_resent", rise(&before->box, &after->box, FACT_COUNT "retries"),
		 0));
	say_drops(report, "here", &before->here, &after->here);
	say_drops(report, "box", &before->box, &after->box);
	return percent;
}

static void say_rate(struct report *report, const struct trial *trial)
{
	const struct facts *before = &trial->before.box, *after = &trial->after.box;
	const double bytes = note(report, "bytes", (double)(trial->tally.count * sizeof(float)), 0);
	const double seconds = trial->tally.seconds / trial->tally.calls;
	const double us = note(report, "call_us", seconds * NS_PER_S / NS_PER_US, 1);
	const double rate = note(report, "gbit_per_s",
				 CHAR_BIT * bytes * trial->ranks / seconds / BITS_PER_GBIT, 3);
	const double results =
		note(report, "results", rise(before, after, FACT_COUNT "results"), 0);
	const double bursts = note(report, "bursts", rise(before, after, FACT_COUNT "batches"), 0);

	note(report, "ranks", trial->ranks, 0);
	note(report, "calls", trial->tally.calls, 0);
	note(report, "payload", trial->session.payload, 0);
	if (trial->path->is_small)
		say(report, "%.1f us a call", us);
	else
		say(report, "%.3g Gbit/s", rate);
	say(report, " (%u rank%s, %u call%s of %.0f bytes, payload %u, %.0f results, %.0f bursts)",
	    trial->ranks, plural(trial->ranks), trial->tally.calls, plural(trial->tally.calls),
	    bytes, trial->session.payload, results, bursts);
}

static void report_trial(const struct trial *trial)
{
	const struct measured_box *target = trial->target;
	struct report report = { 0 };
	double wrong, lost;

	note_figure(&report, "path", trial->path->name, 0, 0);
	say(&report, "%s: ", trial->path->name);
	say_rate(&report, trial);
	wrong = note(&report, "wrong", (double)trial->tally.wrong, 0);
	note(&report, "checked_calls", trial->tally.checked_calls, 0);
	if (wrong)
		say(&report, "; %.0f SUMS ARE WRONG, which is a fault to report", wrong);
	else
		say(&report, "; sums right");
	lost = say_losses(&report, trial);
	say_cores(&report, &trial->before, &trial->after);
	if (wrong)
		submit(target, MEASURE_CHECK, VERDICT_FAILURE, FIX_ASK_BOX, &report);
	else if (lost >= WARNING_PERCENT)
		submit(target, MEASURE_CHECK, VERDICT_WARNING,
		       fix_on("both hosts", "ethtool -S IFACE"), &report);
	else
		submit(target, MEASURE_CHECK, VERDICT_OK, NO_FIX, &report);
}

/* Gives all the facts but the running totals. */
static void describe_end(const struct measured_box *target, const char *check, const char *name,
			 const struct facts *facts)
{
	struct report report = { 0 };
	struct fact fact;

	say(&report, "%s:", name);
	for (const char *cursor = facts->text; facts_next(&cursor, &fact);) {
		const bool is_number = *fact.value && !fact.value[strspn(fact.value, "0123456789")];

		if (strchr(fact.name, '.'))
			continue;
		say(&report, "%s %s %s", report.count ? "," : "", fact.name, fact.value);
		note_figure(&report, fact.name, is_number ? NULL : fact.value,
			    (double)facts_number(facts, fact.name), 0);
	}
	submit(target, check, VERDICT_OK, NO_FIX, &report);
}

/* A box leaves a path that it finds broken, and this traffic may be the first to show it one. */
static void describe_any_move(const struct measured_box *target, struct facts *known,
			      const struct facts *latest)
{
	if (!latest->text[0] ||
	    !strcmp(facts_find(known, "faults").value, facts_find(latest, "faults").value))
		return;
	*known = *latest;
	describe_end(target, "box_host", "meanwhile the box has changed its path", known);
}

/* Only the box's administrator can change these, and that would change them for every job. */
static void name_other_paths(const struct measured_box *target, const struct check *check,
			     const struct facts *box)
{
	if (target->inquiry->probe.payload <= measure_standard_payload(target))
		not_checked(check, NO_FIX, "larger payloads: the path to %s carries only %u bytes",
			    target->name, target->inquiry->probe.payload);
	if (!strcmp(facts_find(box, "results").value, "copied"))
		not_checked(check, FIX_ASK_BOX, "merged results: %s copies each result by itself",
			    target->name);
	not_checked(
		check, NO_FIX,
		"other modes: %s is in %s mode, and 'weir attach --mode' there would change that for all its jobs",
		target->name, facts_find(box, "mode").value);
}

/* Returns the time for each path, or 0 if others use the box and the user has not asked for one. */
static uint64_t choose_time(const struct measured_box *target, const struct check *check,
			    const struct facts *before, const struct facts *after)
{
	if (target->time_ns)
		return target->time_ns;
	if (!facts_number(after, "runs") && !rise(before, after, FACT_COUNT "requests"))
		return USUAL_TIME_NS;
	not_checked(
		check, fix_here("weir doctor --measure --time 1s"),
		"full rates: %s is in use, so each path gets one short call; more would slow its other users",
		target->name);
	return 0;
}

void measure_box(const struct measured_box *target)
{
	const struct address_text subject = endpoint_text(target->box);
	const struct check check = { target->findings, MEASURE_CHECK, subject.text };
	struct sample first, second;
	int err = measure_sample(target, &first);
	uint64_t time_ns;

	sleep_ms(WATCH_MS);
	if (err || measure_sample(target, &second)) {
		found_failure(&check, FIX_ASK_BOX, "%s cannot be measured: %s", target->name,
			      last_error());
		return;
	}
	describe_end(target, "this_host", "this host", &second.here);
	describe_end(target, "box_host", target->name, &second.box);
	time_ns = choose_time(target, &check, &first.box, &second.box);
	for (const struct path *path = paths; path < paths + ARRAY_SIZE(paths); path++) {
		struct trial trial = { target, path, MIN(RANKS, target->inquiry->answer.size),
				       .time_ns = time_ns };

		/* Every other path has that payload already. */
		if (path->has_standard_payload &&
		    target->inquiry->probe.payload <= measure_standard_payload(target))
			continue;
		if (measure_path(&trial))
			found_failure(&check, FIX_ASK_BOX, "%s: %s", path->name, last_error());
		else if (path == paths && !trial.session.sends_batches && !trial.tally.wrong)
			not_checked(
				&check, NO_FIX,
				"batches: a segmented send does not reach %s, so workers here send single packets",
				target->name);
		else
			report_trial(&trial);
		describe_any_move(target, &second.box, &trial.after.box);
	}
	name_other_paths(target, &check, &second.box);
}
