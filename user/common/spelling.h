/* SPDX-License-Identifier: MIT */
/* Finding the word that a mistyped one was meant to be. */
#pragma once

/* Set only typed, offer each valid word, and then read nearest. */
struct spelling {
	const char *typed;
	const char *nearest;
	unsigned int edits;
};

/* Keeps word if it is the nearest so far. Letter case does not count. */
void spelling_offer(struct spelling *spelling, const char *word);
