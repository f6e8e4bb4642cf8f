/* SPDX-License-Identifier: MIT */
/* What a check has found, and the command that puts it right. */
#pragma once

#include "common/error.h"

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* Weir works, but more slowly or not in every case */
	VERDICT_FAILURE,
	VERDICT_NOT_CHECKED,
	VERDICTS
};

/* A shell command. A word in capitals in it is for the user to fill in. */
struct fix {
	char command[ERROR_LEN]; /* empty: there is none */
	const char *on;		 /* where to run it; NULL for this host */
};

/* A part of a finding's message, for a program to read. */
struct figure {
	const char *name;
	const char *text; /* NULL if it is a number */
	double number;
	int decimals;
};

struct finding {
	enum verdict verdict;
	const char *check;
	const char *subject; /* an interface, a job, an address and so on; or NULL */
	const char *message; /* it names the subject too */
	struct fix fix;
	const struct figure *figures; /* NULL, or they end with one that has no name */
};

/* Where findings go. */
struct findings {
	void (*take)(void *context, const struct finding *finding);
	void *context;
};

/* One check of one subject. */
struct check {
	const struct findings *findings;
	const char *name, *subject;
};

__attribute__((format(printf, 2, 3))) struct fix fix_on(const char *host, const char *format, ...);

#define fix_here(...) fix_on(NULL, __VA_ARGS__)
#define FIX_AS_ROOT   fix_here("sudo weir doctor")
#define NO_FIX	      ((struct fix){ .on = NULL })

__attribute__((format(printf, 4, 5))) void found(const struct check *check, enum verdict verdict,
						 struct fix fix, const char *format, ...);

#define found_ok(check, ...)	  found(check, VERDICT_OK, NO_FIX, __VA_ARGS__)
#define found_warning(check, ...) found(check, VERDICT_WARNING, __VA_ARGS__)
#define found_failure(check, ...) found(check, VERDICT_FAILURE, __VA_ARGS__)
#define not_checked(check, ...)	  found(check, VERDICT_NOT_CHECKED, __VA_ARGS__)

struct phrase {
	char text[ERROR_LEN / 2];
};

/* Quotes a word for the shell if need be, since a fix may be pasted into root's. */
struct phrase shell_word(const char *word);
/* The last error up to its "; ", without the advice after that: a finding has its own fix. */
struct phrase last_cause(void);
