// SPDX-License-Identifier: MIT
/* A communicator's options: what is given, then the environment, then the defaults. */
#include <stdio.h>
#include <sys/mman.h>

#include "common/util.h"
#include "lib/base/options.h"
#include "support/test.h"

static const struct weir_comm_opts given = {
	.sz = sizeof(given),
	.addr = "[fd57::1]:99",
	.job = "given",
	.key = "given key",
	.rank = 63,
	.size = 64,
	.timeout_ms = 11,
	.join_timeout_ms = 22,
};

static struct options options;

static int set_environment(void **state)
{
	(void)state;
	return clearenv() || setenv("WEIR_ADDR", "198.18.0.1", 1) || setenv("WEIR_JOB", "env", 1) ||
	       setenv("WEIR_KEY", "env key", 1) || setenv("RANK", "1", 1) ||
	       setenv("WORLD_SIZE", "2", 1);
}

static void assert_key(const char *text)
{
	struct key key;

	assert_ok(key_from_text(text, &key));
	assert_memory_equal(&options.key, &key, sizeof(key));
}

static void assert_place(unsigned int rank, unsigned int size)
{
	assert_ok(options_resolve(&options, NULL));
	assert_int_equal(options.rank, rank);
	assert_int_equal(options.size, size);
}

TEST(an_independent_communicator_needs_a_name_of_its_own)
{
	struct weir_comm_opts opts = given;

	opts.independent = true;
	opts.launch = NULL;
	setenv("WEIR_LAUNCH", "shared by all", 1);
	assert_int_equal(options_resolve(&options, &opts), -EINVAL);
	opts.launch = "own";
	assert_ok(options_resolve(&options, &opts));
	assert_int_not_equal(options.subset, 0);
}

TEST(what_is_given_wins)
{
	setenv("WEIR_KEY_FILE", "/nonexistent/key", 1);
	setenv("WEIR_TIMEOUT", "1h", 1);
	setenv("WEIR_JOIN_TIMEOUT", "never", 1);
	assert_ok(options_resolve(&options, &given));
	assert_string_equal(endpoint_text(&options.boxes.at[0]).text, given.addr);
	assert_string_equal(options.job, given.job);
	assert_key(given.key);
	assert_true(options.rank == 63 && options.size == 64);
	assert_true(options.timeout_ms == 11 && options.join_timeout_ms == 22);
}

TEST(threads_are_given_or_left_to_the_machine)
{
	static const char *const bad[] = { "0", "17", "-1", "2x" };
	struct weir_comm_opts opts = { .sz = sizeof(opts), .threads = 3 };

	setenv("WEIR_THREADS", "16", 1);
	assert_true(!options_resolve(&options, NULL) && options.threads == 16);
	assert_true(!options_resolve(&options, &opts) && options.threads == 3);
	setenv("WEIR_THREADS", "auto", 1);
	assert_true(!options_resolve(&options, NULL) && options.threads == 0);
	opts.threads = 17;
	assert_int_equal(options_resolve(&options, &opts), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		setenv("WEIR_THREADS", bad[i], 1);
		assert_int_equal(options_resolve(&options, NULL), -EINVAL);
	}
	unsetenv("WEIR_THREADS");
}

TEST(the_environment_fills_in_the_rest)
{
	const struct weir_comm_opts empty = { .sz = sizeof(empty) };
	const struct weir_comm_opts *const forms[] = { NULL, &empty };

	for (size_t i = 0; i < 2; i++) {
		assert_ok(options_resolve(&options, forms[i]));
		assert_string_equal(endpoint_text(&options.boxes.at[0]).text, "198.18.0.1:9347");
		assert_string_equal(options.job, "env");
		assert_key("env key");
		assert_true(options.rank == 1 && options.size == 2);
		assert_int_equal(options.timeout_ms, 30 * 60 * 1000);
		assert_int_equal(options.join_timeout_ms, 5 * 60 * 1000);
	}
	setenv("WEIR_TIMEOUT", "2min", 1);
	setenv("WEIR_JOIN_TIMEOUT", "1.5 s", 1);
	assert_ok(options_resolve(&options, NULL));
	assert_true(options.timeout_ms == 120000 && options.join_timeout_ms == 1500);
}

TEST(a_key_file_comes_before_a_key)
{
	scoped_fd file = memfd_create("key", 0);
	char path[32];

	assert_true(dprintf(file, "file key\n") > 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	setenv("WEIR_KEY_FILE", path, 1);
	assert_ok(options_resolve(&options, NULL));
	assert_key("file key");
	setenv("WEIR_KEY_FILE", "", 1);
	assert_ok(options_resolve(&options, NULL));
	assert_key("env key");
}

TEST(launchers_are_asked_in_order)
{
	setenv("OMPI_COMM_WORLD_RANK", "3", 1);
	setenv("OMPI_COMM_WORLD_SIZE", "4", 1);
	setenv("SLURM_PROCID", "5", 1);
	setenv("SLURM_NTASKS", "6", 1);
	assert_place(1, 2);
	/* Half a pair must not mix with another launcher's half. */
	unsetenv("WORLD_SIZE");
	assert_place(3, 4);
	setenv("OMPI_COMM_WORLD_RANK", "", 1);
	assert_place(5, 6);
}

TEST(a_bad_variable_is_explained)
{
	static const struct {
		const char *name, *value;
		int code;
		const char *complaint;
	} rows[] = {
		{ "WEIR_ADDR", "198.18.0.1:0", EINVAL, "bad port" },
		{ "WEIR_ADDR", "198.18.0.1,", EINVAL, "an empty address" },
		{ "WEIR_ADDR", "198.18.0.1, 198.18.0.2:0", EINVAL, "bad port" },
		{ "WEIR_SHM", "2", EINVAL, "WEIR_SHM is '2'" },
		{ "WEIR_SPARSE", "never", EINVAL, "WEIR_SPARSE is 'never'" },
		{ "WEIR_TIMEOUT", "0s", EINVAL, "WEIR_TIMEOUT is '0s'" },
		{ "WEIR_JOIN_TIMEOUT", "10", EINVAL, "such as 30s" },
		{ "WEIR_BACKLOG", "0", EINVAL, "WEIR_BACKLOG is '0'" },
		{ "WEIR_JOB", "", EINVAL, "WEIR_JOB" },
		{ "WEIR_KEY", "", EINVAL, "WEIR_KEY_FILE or WEIR_KEY" },
		{ "WEIR_KEY", " ", EINVAL, "empty" },
		{ "WEIR_KEY_FILE", "/nonexistent/key", ENOENT, "/nonexistent/key" },
		{ "RANK", "", EINVAL, "no rank and size" },
		{ "RANK", "-1", EINVAL, "RANK is '-1'" },
		{ "RANK", "2", EINVAL, "from 0 to 1" },
		{ "WORLD_SIZE", "0", EINVAL, "1 to 65535" },
		{ "WORLD_SIZE", "65536", EINVAL, "1 to 65535" },
		{ "WORLD_SIZE", "4294967298", EINVAL, "WORLD_SIZE is" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_ok(set_environment(state));
		setenv(rows[i].name, rows[i].value, 1);
		assert_fails(options_resolve(&options, NULL), rows[i].code, rows[i].complaint);
		unsetenv(rows[i].name);
	}
}

TEST(a_list_of_boxes_has_a_limit)
{
	char list[(WEIR_MAX_STRIPES + 1) * sizeof(",[::fff]")] = "[::1]";

	for (unsigned int box = 2; box <= WEIR_MAX_STRIPES; box++)
		sprintf(list + strlen(list), ",[::%x]", box);
	setenv("WEIR_ADDR", list, 1);
	assert_ok(options_resolve(&options, NULL));
	assert_int_equal(options.boxes.count, WEIR_MAX_STRIPES);
	assert_non_null(strstr(options_boxes_text(&options).text, "[::8]:9347 and 120 more"));
	sprintf(list + strlen(list), ",[::fff]");
	setenv("WEIR_ADDR", list, 1);
	assert_fails(options_resolve(&options, NULL), EINVAL, "at most 128");
}

TEST(without_a_box_no_job_or_key_is_needed)
{
	unsetenv("WEIR_ADDR");
	unsetenv("WEIR_JOB");
	unsetenv("WEIR_KEY");
	assert_ok(options_resolve(&options, NULL));
	assert_true(!options.boxes.count && !options.has_key);
	assert_string_equal(options.job, WEIR_RUN_JOB);
	setenv("WEIR_STANDBY", "198.18.0.1", 1);
	assert_fails(options_resolve(&options, NULL), EINVAL, "a standby, but no box");
}

TEST(a_bad_field_is_explained)
{
	struct weir_comm_opts opts = given;
	char name[WEIR_NAME_LEN + 1] = { 0 };

	opts.job = name;
	assert_fails(options_resolve(&options, &opts), EINVAL, "no job name");
	memset(name, 'j', WEIR_NAME_LEN);
	assert_fails(options_resolve(&options, &opts), EINVAL, "longer than 63");
	name[WEIR_NAME_LEN - 1] = '\0';
	assert_ok(options_resolve(&options, &opts));
	assert_string_equal(options.job, name);
	opts.rank = -1;
	assert_fails(options_resolve(&options, &opts), EINVAL, "rank -1");
	opts.size = -1;
	assert_fails(options_resolve(&options, &opts), EINVAL, "size of -1");
}

TEST(callers_of_other_releases)
{
	const size_t first_release =
		offsetof(struct weir_comm_opts, join_timeout_ms) + sizeof(given.join_timeout_ms);
	const size_t bad_sizes[] = { 0, sizeof(void *), first_release - 1, SIZE_MAX };
	struct {
		struct weir_comm_opts opts;
		char later[8];
	} newer = { .opts = given };

	for (size_t i = 0; i < ARRAY_SIZE(bad_sizes); i++) {
		newer.opts.sz = bad_sizes[i];
		assert_fails(options_resolve(&options, &newer.opts), EINVAL,
			     "sizeof(struct weir_comm_opts)");
	}
	newer.opts.sz = sizeof(newer);
	assert_ok(options_resolve(&options, &newer.opts));
	assert_int_equal(options.join_timeout_ms, given.join_timeout_ms);
	newer.later[sizeof(newer.later) - 1] = 1;
	assert_fails(options_resolve(&options, &newer.opts), EINVAL, "too old");
	newer.opts.sz = first_release;
	assert_ok(options_resolve(&options, &newer.opts));
	assert_int_equal(options.join_timeout_ms, given.join_timeout_ms);
}

TEST_MAIN(.before_each = set_environment)
