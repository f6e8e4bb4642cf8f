// SPDX-License-Identifier: MIT
#include "cli/cmd/job_options.h"

#include <sodium.h>

#include "cli/base/result.h"
#include "common/address.h"
#include "control/datapath/route.h"
#include "control/job/jobs.h"

#define NEW_KEY_BYTES	24
#define MAX_DEADLINE_NS (3600 * NS_PER_S)
#define DAY_NS		(24 * (3600 * NS_PER_S))

static int parse_quorum(const struct args *args, struct weir_job *job)
{
	uint64_t deadline_ns = 0;
	int err;

	if (!arg_text(args, "quorum"))
		return arg_text(args, "deadline") ? fail_usage("--deadline needs --quorum") : 0;
	if (job_ruled_out(job) & FEATURE_QUORUM)
		return fail_usage("a job with --quorum has at most %d ranks", WEIR_MAX_RANKS);
	err = arg_number(args, "quorum", 1, job->max_ranks, &job->quorum);
	if (!err && job->parent.port)
		return fail_usage(
			"a job cannot have both --quorum and --parent: give --quorum at the root, and the boxes below follow it");
	err = err ?: job->quorum < job->max_ranks ? arg_required(args, "deadline") : 0;
	err = err ?: arg_duration(args, "deadline", &deadline_ns);
	if (!err && deadline_ns > MAX_DEADLINE_NS)
		return fail_usage("--deadline takes a time of at most 1h");
	job->deadline_us = howmany(deadline_ns, NS_PER_US);
	return err;
}

static int parse_parent(const struct args *args, struct weir_job *job)
{
	const char *text = arg_text(args, "parent");
	int err = text ? as_usage(endpoint_parse(text, WEIR_PORT, &job->parent, NULL)) : 0;

	if (err || !text)
		return err;
	if (route_is_local(&job->parent.addr))
		return fail(EINVAL,
			    "the parent %s is this host, and XDP does not see what its host sends",
			    text);
	return 0;
}

int arg_long_time(const struct args *args, const char *name, __u32 *ms)
{
	uint64_t ns = *ms * NS_PER_MS;
	int err = arg_duration(args, name, &ns);

	if (!err && (ns < NS_PER_S || ns > DAY_NS))
		return fail_usage("--%s takes a time from 1s to 24h", name);
	*ms = ns / NS_PER_MS;
	return err;
}

int job_terms_from_args(const struct args *args, struct weir_job *job)
{
	int err = arg_required(args, "ranks");

	job->lease_ms = JOB_DEFAULT_LEASE_MS;
	err = err ?: arg_number(args, "ranks", 1, WEIR_MAX_SIZE, &job->max_ranks);
	err = err ?: parse_parent(args, job);
	err = err ?: parse_quorum(args, job);
	return err ?: arg_long_time(args, "lease", &job->lease_ms);
}

static int count_keys(const struct args *args)
{
	return !!arg_text(args, "key") + !!arg_text(args, "key-file") +
	       !!arg_text(args, "key-digest");
}

bool key_is_given(const struct args *args)
{
	return count_keys(args);
}

int key_from_args(const struct args *args, struct key *key)
{
	if (count_keys(args) != 1)
		return fail_usage("give only one of --key, --key-file and --key-digest");
	if (auth_init())
		return -EIO;
	if (arg_text(args, "key-file"))
		return key_from_file(arg_text(args, "key-file"), key);
	if (arg_text(args, "key-digest"))
		return as_usage(key_from_digest(arg_text(args, "key-digest"), key));
	return as_usage(key_from_text(arg_text(args, "key"), key));
}

int obtain_key(const struct args *args, struct key *key, json_object *result)
{
	char made[2 * NEW_KEY_BYTES + 1];
	__u8 bytes[NEW_KEY_BYTES];

	if (key_is_given(args))
		return key_from_args(args, key);
	if (arg_text(args, "parent"))
		return fail_usage("--parent needs the key that the parent's job has");
	if (auth_init())
		return -EIO;
	randombytes_buf(bytes, sizeof(bytes));
	put_text(result, "key", sodium_bin2hex(made, sizeof(made), bytes, sizeof(bytes)));
	return key_from_text(made, key);
}

void note_if_no_controller(const struct state *state, json_object *result)
{
	if (!state_has_controller(state))
		put_note(result, "workers can join once 'weir serve' is running");
}
