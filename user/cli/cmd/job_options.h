/* SPDX-License-Identifier: MIT */
/* What jobs and tenants have in common: the options for their terms and for their keys. */
#pragma once

#include "cli/cmd/cmd.h"
#include "common/auth.h"
#include "layout.h"

/* clang-format off */
#define JOB_TERMS_OPTIONS \
	{ "ranks", "N", "the most ranks in a whole job, up to 65535", 0 }, \
	{ "key-file", "FILE", "read the key from a file", 0 }, \
	{ "key", "KEY", "the key itself, which other users can see in 'ps'", 0 }, \
	{ "key-digest", "HEX", "the key as 'weir showconf --keys' writes it", 0 }, \
	{ "parent", "HOST[:PORT]", "the box above this one in a tree, which has the same name and key", 0 }, \
	{ "quorum", "Q", "a sum may go ahead with this many ranks", 0 }, \
	{ "deadline", "TIME", "once this has passed since the first arrived", 0 }, \
	{ "lease", "TIME", "a rank this silent is dead (default 60s)", 0 }
/* clang-format on */

/* Reads JOB_TERMS_OPTIONS, except for the key. */
int job_terms_from_args(const struct args *args, struct weir_job *job);
/* For a time from a second to a day. Leaves ms alone if the option was not given. */
int arg_long_time(const struct args *args, const char *name, __u32 *ms);
bool key_is_given(const struct args *args);
/* Reads the key, of whose options one must have been given. */
int key_from_args(const struct args *args, struct key *key);
/* Reads the key or, given none, makes one and shows it in result. Only its digest is kept. */
int obtain_key(const struct args *args, struct key *key, json_object *result);
void note_if_no_controller(const struct state *state, json_object *result);

/* These take the name from the first word. */
int job_from_args(const struct args *args, struct weir_job *job);
int tenant_from_args(const struct args *args, struct weir_tenant *tenant);
