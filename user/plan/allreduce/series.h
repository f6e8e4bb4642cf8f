/* SPDX-License-Identifier: MIT */
/* A series is one word that stands for many names, as node{01-16} does for node01 to node16. */
#pragma once

#include <stdbool.h>

#define SERIES_LEN 64

struct series {
	char prefix[SERIES_LEN], suffix[SERIES_LEN];
	unsigned int first, count;
	int digits; /* the fewest that a number has; 0 if the word has no range */
};

struct series_text {
	char text[2 * SERIES_LEN + sizeof("{4294967295-4294967295}")];
};

/* Beside letters and digits, the word may have those characters. */
int series_parse(struct series *series, const char *text, const char *punctuation);
/* The word for count members from that index, which has no braces if count is 1. */
struct series_text series_text(const struct series *series, unsigned int index, unsigned int count);
