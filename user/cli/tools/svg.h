/* SPDX-License-Identifier: MIT */
/*
 * This folder has the commands that measure and predict. Each reads its options, calls user/bench
 * or user/plan, and describes the figures. This module draws two of their results as SVG: the
 * latencies of 'weir plan rpc' against load, and the trees of 'weir plan allreduce'.
 */
#pragma once

#include "plan/allreduce/outline.h"
#include "plan/service/workload.h"

#define CHART_CURVES 4
#define CHART_POINTS 8

struct chart_panel {
	char title[WORKLOAD_NAME_LEN];
	double latency_us[CHART_CURVES][CHART_POINTS]; /* NAN leaves a point out */
};

/* The panels share their loads and their curves' names. Each has its own logarithmic scale. */
struct chart {
	const char *title;
	const char *curves[CHART_CURVES];
	double load_percent[CHART_POINTS];
	struct chart_panel panels[WEIR_MAX_TYPES];
	unsigned int panel_count;
};

int svg_write_chart(const struct chart *chart, const char *path);
int svg_write_outline(const struct outline *outline, const char *title, const char *path);
