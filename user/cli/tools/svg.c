// SPDX-License-Identifier: MIT
#include "cli/tools/svg.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/error.h"
#include "common/text.h"
#include "common/util.h"

#define HEADER_HEIGHT 64
#define PANEL_WIDTH   400
#define PANEL_HEIGHT  300
#define PLOT_LEFT     76
#define PLOT_TOP      28
#define PLOT_WIDTH    300
#define PLOT_HEIGHT   220
#define MAX_COLUMNS   3
#define LEGEND_STEP   110
#define MARGIN	      24
#define ROW_HEIGHT    22
#define LEVEL_WIDTH   28

/* The dashes tell the curves apart where colour cannot, or where one lies on another. */
static const char *const strokes[CHART_CURVES] = {
	"stroke='#0072b2'",
	"stroke='#d55e00' stroke-dasharray='8 4'",
	"stroke='#009e73' stroke-dasharray='2 3'",
	"stroke='#cc79a7' stroke-dasharray='8 3 2 3'",
};

/* The powers of ten at the bottom and the top of a panel. */
struct scale {
	int low, high;
};

static void put_label(FILE *out, double x, double y, const char *attributes, const char *text)
{
	fprintf(out, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
	for (struct character next; *text; text += next.length) {
		next = text_next(text);
		if (!next.harmless)
			fputc('?', out);
		else if (next.length > 1 || strchr("<>&", *text))
			fprintf(out, "&#%u;", next.code);
		else
			fputc(*text, out);
	}
	fputs("</text>\n", out);
}

static struct scale scale_of(const struct chart_panel *panel)
{
	double least = INFINITY, most = 0;
	int low;

	for (int curve = 0; curve < CHART_CURVES; curve++) {
		for (int point = 0; point < CHART_POINTS; point++) {
			least = fmin(least, panel->latency_us[curve][point]);
			most = fmax(most, panel->latency_us[curve][point]);
		}
	}
	if (least > most)
		return (struct scale){ 0, 1 };
	low = (int)floor(log10(least));
	return (struct scale){ low, MAX((int)ceil(log10(most)), low + 1) };
}

static double x_of(double load_percent)
{
	return PLOT_LEFT + PLOT_WIDTH * load_percent / 100;
}

static double y_of(struct scale scale, double latency_us)
{
	return PLOT_TOP + PLOT_HEIGHT * (scale.high - log10(latency_us)) / (scale.high - scale.low);
}

static void put_axes(FILE *out, struct scale scale)
{
	char text[32];

	for (int power = scale.low; power <= scale.high; power++) {
		double value = pow(10, power);

		for (int times = 1; times < (power < scale.high ? 10 : 2); times++)
			fprintf(out, "<path d='M%d %.1fh%d' stroke='%s'/>\n", PLOT_LEFT,
				y_of(scale, times * value), PLOT_WIDTH,
				times > 1 ? "#eee" : "#bbb");
		snprintf(text, sizeof(text), "%g", value);
		put_label(out, PLOT_LEFT - 6, y_of(scale, value) + 4, "text-anchor='end'", text);
	}
	for (int load = 0; load <= 100; load += 20) {
		fprintf(out, "<path d='M%.1f %dv%d' stroke='#bbb'/>\n", x_of(load), PLOT_TOP,
			PLOT_HEIGHT);
		snprintf(text, sizeof(text), "%d", load);
		put_label(out, x_of(load), PLOT_TOP + PLOT_HEIGHT + 16, "text-anchor='middle'",
			  text);
	}
	put_label(out, x_of(50), PLOT_TOP + PLOT_HEIGHT + 34, "text-anchor='middle'", "load (%)");
	fprintf(out,
		"<text transform='translate(20 %d) rotate(-90)' text-anchor='middle'>p99 (&#181;s)</text>\n",
		PLOT_TOP + PLOT_HEIGHT / 2);
}

static void put_panel(FILE *out, const struct chart *chart, const struct chart_panel *panel)
{
	struct scale scale = scale_of(panel);

	put_label(out, x_of(50), PLOT_TOP - 10, "text-anchor='middle' font-weight='bold'",
		  panel->title);
	put_axes(out, scale);
	for (int curve = CHART_CURVES - 1; curve >= 0; curve--) {
		fprintf(out, "<polyline fill='none' stroke-width='2' %s points='", strokes[curve]);
		for (int point = 0; point < CHART_POINTS; point++)
			if (!isnan(panel->latency_us[curve][point]))
				fprintf(out, "%.1f,%.1f ", x_of(chart->load_percent[point]),
					y_of(scale, panel->latency_us[curve][point]));
		fputs("'/>\n", out);
	}
}

static void put_start(FILE *out, unsigned int width, unsigned int height)
{
	fprintf(out,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%u' height='%u' viewBox='0 0 %u %u' font-family='sans-serif' font-size='12'>\n"
		"<rect width='100%%' height='100%%' fill='white'/>\n",
		width, height, width, height);
}

static void put_chart(FILE *out, const struct chart *chart)
{
	/* Two columns even for one panel, to leave room for the title. */
	unsigned int columns = MIN(MAX(chart->panel_count, 2), MAX_COLUMNS);
	unsigned int width = columns * PANEL_WIDTH;
	unsigned int height = HEADER_HEIGHT + howmany(chart->panel_count, columns) * PANEL_HEIGHT;

	put_start(out, width, height);
	put_label(out, PLOT_LEFT, 24, "font-size='15'", chart->title);
	for (int curve = 0; curve < CHART_CURVES; curve++) {
		int x = PLOT_LEFT + curve * LEGEND_STEP;

		fprintf(out, "<path d='M%d 46h32' stroke-width='2' %s/>\n", x, strokes[curve]);
		put_label(out, x + 38, 50, "", chart->curves[curve]);
	}
	for (unsigned int i = 0; i < chart->panel_count; i++) {
		fprintf(out, "<g transform='translate(%u %u)'>\n", i % columns * PANEL_WIDTH,
			HEADER_HEIGHT + i / columns * PANEL_HEIGHT);
		put_panel(out, chart, &chart->panels[i]);
		fputs("</g>\n", out);
	}
}

static void put_outline_line(FILE *out, const struct outline *outline, unsigned int row)
{
	const struct outline_line *line = &outline->lines[row];
	unsigned int x = MARGIN + line->depth * LEVEL_WIDTH, y = HEADER_HEIGHT + row * ROW_HEIGHT;
	char text[sizeof(*line)];

	if (line->depth)
		fprintf(out, "<path d='M%u %uV%uH%u' fill='none' stroke='#888'/>\n",
			x - LEVEL_WIDTH, HEADER_HEIGHT + line->above * ROW_HEIGHT + 5, y, x - 5);
	fprintf(out, "<rect x='%u' y='%u' width='10' height='10' %s/>\n", x - 5, y - 5,
		line->box ? "fill='#0072b2'" : "fill='#009e73' rx='5'");
	snprintf(text, sizeof(text), "%s: %s", line->name.text, line->about);
	put_label(out, x + 12, y + 4, "", text);
}

static int finish(FILE *out, const char *path)
{
	bool failed;

	fputs("</svg>\n", out);
	failed = ferror(out);
	return fclose(out) || failed ? fail_errno("cannot write %s", path) : 0;
}

int svg_write_chart(const struct chart *chart, const char *path)
{
	FILE *out = fopen(path, "we");

	if (!out)
		return fail_errno("cannot write %s", path);
	put_chart(out, chart);
	return finish(out, path);
}

int svg_write_outline(const struct outline *outline, const char *title, const char *path)
{
	FILE *out = fopen(path, "we");

	if (!out)
		return fail_errno("cannot write %s", path);
	put_start(out, 2 * PANEL_WIDTH, HEADER_HEIGHT + outline->count * ROW_HEIGHT);
	put_label(out, MARGIN - 5, 28, "font-size='15'", title);
	for (unsigned int row = 0; row < outline->count; row++)
		put_outline_line(out, outline, row);
	return finish(out, path);
}
