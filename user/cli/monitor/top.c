// SPDX-License-Identifier: MIT
/* weir top */
#include "cli/cmd/cmd.h"
#include "cli/monitor/monitor.h"

#define MIN_INTERVAL_NS (100 * NS_PER_MS)
#define MAX_INTERVAL_NS (3600 * NS_PER_S)
#define SLOW_SAMPLE_NS	NS_PER_S

struct top {
	uint64_t interval_ns;
	bool json, on_screen;
	json_object *box; /* the last sample */
	uint64_t sampled_ns;
	json_object *frame;
};

static int sample(struct top *top)
{
	uint64_t start = now_ns();
	int err = peek_at_box(&top->box);

	/* If the process was stopped meanwhile, nobody knows when the counts were read. */
	if (!err && now_ns() - start > SLOW_SAMPLE_NS) {
		start = now_ns();
		err = peek_at_box(&top->box);
	}
	top->sampled_ns = (start + now_ns()) / 2;
	return err;
}

static int next_frame(struct top *top)
{
	scoped_object *before = json_object_get(top->box);
	uint64_t since_ns = top->sampled_ns;
	int err = sample(top);

	if (err)
		return err;
	json_object_put(top->frame);
	top->frame =
		rates_between(before, top->box, (double)(top->sampled_ns - since_ns) / NS_PER_S);
	return 0;
}

static void draw(const struct top *top)
{
	char *text = NULL;
	size_t length;
	FILE *page = open_memstream(&text, &length);

	if (!page)
		return;
	if (top->frame)
		top_view_write(top->frame, screen_lines(), page);
	else
		fputs("Measuring; q quits.", page);
	if (!fclose(page))
		screen_draw(text);
	free(text);
}

static void print(const struct top *top)
{
	if (top->json) {
		result_print(top->frame, true);
		return;
	}
	top_view_write(top->frame, SIZE_MAX, stdout);
	putchar('\n');
	fflush(stdout);
}

/* Waits out the interval, redrawing when needed. Returns false if the user has quit. */
static bool pass_interval(const struct top *top)
{
	uint64_t deadline = top->sampled_ns + top->interval_ns;
	enum screen_event event = SCREEN_STALE;

	while (!top->on_screen && now_ns() < deadline)
		poll_until(NULL, 0, deadline);
	while (top->on_screen && event == SCREEN_STALE) {
		draw(top);
		event = screen_wait(deadline);
	}
	return event != SCREEN_QUIT;
}

/* Shows count frames, or with 0 any number. The last of a count stays on the terminal. */
static int watch(struct top *top, unsigned int count)
{
	unsigned long frames = 0;
	int err = 0;

	top->on_screen = !top->json && screen_open();
	while (!err && (!count || frames < count) && !ferror(stdout) && pass_interval(top)) {
		err = next_frame(top);
		frames++;
		if (!err && !top->on_screen)
			print(top);
	}
	if (!top->on_screen)
		return err;
	screen_close();
	if (!err && count && frames == count)
		print(top);
	return err;
}

static int run(const struct args *args, json_object *result)
{
	struct top top = { .interval_ns = NS_PER_S, .json = args->json };
	unsigned int count = 0;
	int err = arg_duration(args, "interval", &top.interval_ns);

	(void)result;
	if (!err && (top.interval_ns < MIN_INTERVAL_NS || top.interval_ns > MAX_INTERVAL_NS))
		return fail_usage("--interval takes a time from 100ms to 1h, not '%s'",
				  arg_text(args, "interval"));
	err = err ?: arg_number(args, "count", 1, UINT32_MAX, &count);
	err = err ?: sample(&top);
	err = err ?: watch(&top, count);
	json_object_put(top.box);
	json_object_put(top.frame);
	return err;
}

const struct command top_commands[] = {
	{
		.name = "top",
		.usage = "[--interval TIME] [--count N]",
		.summary = "Watch the rates of jobs, services and drops",
		.details =
			"Rates and latencies are those of the last interval. On a terminal it redraws until\n"
			"q is pressed; into a pipe it prints frame after frame, and with --json an object a\n"
			"line. It takes no lock, so it holds up no command and no worker.",
		.options = {
			{ "interval", "TIME", "from one frame to the next (default 1s)", 0 },
			{ "count", "N", "stop after so many frames", 0 },
		},
		.run = run,
	},
	{ 0 },
};
