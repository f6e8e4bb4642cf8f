/* SPDX-License-Identifier: MIT */
/* What the environment asks for. */
#pragma once

#include <stdbool.h>

extern struct settings {
	bool must_use_weir; /* an error, instead of falling back */
	bool takes_all;	    /* that Weir can carry, even where MPI is faster */
	bool summary;
	bool has_boxes; /* WEIR_ADDR names some. Without them, libweir finds what it can use */
	unsigned int timeout_ms, join_timeout_ms;
} settings;

/* Fails if this rank has no chance of joining. It sets the flags even then. */
int settings_read(void);
/* Fails if this rank lacks a variable that it needs to join boxes. */
int settings_check_boxes(void);
