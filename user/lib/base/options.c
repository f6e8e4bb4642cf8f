// SPDX-License-Identifier: MIT
#include "lib/base/options.h"

#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"
#include "common/variable.h"
#include "lib/base/launch.h"
#include "lib/base/sized.h"
#include "lib/base/suspension.h"
#include "lib/base/types.h"

#define DEFAULT_TIMEOUT_MS    (30 * 60 * 1000)
#define DEFAULT_BACKLOG_BYTES (256 << 20)

/* The size of struct weir_comm_opts in the first release. */
#define SMALLEST_OPTS (offsetof(struct weir_comm_opts, join_timeout_ms) + sizeof(unsigned int))

static const struct launcher {
	const char *rank, *size;
} launchers[] = {
	{ "RANK", "WORLD_SIZE" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "SLURM_PROCID", "SLURM_NTASKS" },
};

/* The caller may have been built against an older or a newer header. */
static int copy_opts(struct weir_comm_opts *opts, const struct weir_comm_opts *given)
{
	int err = sized_check(given, SMALLEST_OPTS, "weir_comm_opts");

	if (!err && given->sz > sizeof(*opts))
		err = sized_check_opts(given, sizeof(*opts), "weir_comm_opts");
	if (!err)
		memcpy(opts, given, MIN(given->sz, sizeof(*opts)));
	return err;
}

static int read_number(const char *name, int *value)
{
	uint64_t number;

	if (!parse_number(variable_text(name), 0, INT_MAX, &number))
		return fail(EINVAL, "%s is '%s', which is not a number", name, variable_text(name));
	*value = (int)number;
	return 0;
}

static int ask_launcher(struct weir_comm_opts *opts)
{
	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
		if (variable_text(launchers[i].rank) && variable_text(launchers[i].size))
			return read_number(launchers[i].rank, &opts->rank) ?:
				       read_number(launchers[i].size, &opts->size);
	return fail(
		EINVAL,
		"no rank and size: set them in opts, set RANK and WORLD_SIZE, or start under torchrun, mpirun or srun");
}

static int resolve_rank(struct options *options, struct weir_comm_opts *opts)
{
	int err = opts->size ? 0 : ask_launcher(opts);

	if (err)
		return err;
	if (opts->size < 1 || opts->size > WEIR_MAX_SIZE)
		return fail(EINVAL, "a size of %d is not possible: a job has 1 to %d ranks",
			    opts->size, WEIR_MAX_SIZE);
	if (opts->rank < 0 || opts->rank >= opts->size)
		return fail(EINVAL, "rank %d is not possible: with size %d, ranks go from 0 to %d",
			    opts->rank, opts->size, opts->size - 1);
	options->rank = opts->rank;
	options->size = opts->size;
	if (opts->host_ranks > options->size)
		return fail(EINVAL, "%zu of the ranks cannot be on this host, since there are %d",
			    opts->host_ranks, opts->size);
	options->host_ranks = opts->host_ranks ?: launch_host_ranks(options->size);
	return 0;
}

int options_take_job(struct options *options, const char *job)
{
	job = job ?: variable_text("WEIR_JOB");
	if (!job || !*job)
		return fail(EINVAL, "no job name: pass one, or set WEIR_JOB");
	if (strlen(job) >= sizeof(options->job))
		return fail(EINVAL, "the job name '%s' is longer than %zu bytes", job,
			    sizeof(options->job) - 1);
	memcpy(options->job, job, strlen(job) + 1);
	return 0;
}

const char *options_key_variable(void)
{
	return variable_text("WEIR_KEY_FILE") ? "WEIR_KEY_FILE" : "WEIR_KEY";
}

int options_take_key(struct options *options, const char *key)
{
	if (!key && variable_text("WEIR_KEY_FILE"))
		return key_from_file(variable_text("WEIR_KEY_FILE"), &options->key);
	key = key ?: variable_text("WEIR_KEY");
	if (!key)
		return fail(EINVAL, "no key: pass one, or set WEIR_KEY_FILE or WEIR_KEY");
	return key_from_text(key, &options->key);
}

static int add_box(struct boxes *boxes, const char *text, size_t length)
{
	char one[NI_MAXHOST + sizeof(":65535")];

	while (length && isspace((unsigned char)text[length - 1]))
		length--;
	for (; length && isspace((unsigned char)*text); length--)
		text++;
	if (!length)
		return fail(EINVAL, "the list of middleboxes has an empty address");
	if (boxes->count == WEIR_MAX_STRIPES)
		return fail(EINVAL, "a job can be striped over at most %d middleboxes",
			    WEIR_MAX_STRIPES);
	snprintf(one, sizeof(one), "%.*s", (int)length, text);
	return endpoint_parse_shared(one, WEIR_PORT, &boxes->at[boxes->count++], NULL);
}

static int resolve_boxes(struct boxes *boxes, const char *list)
{
	if (!list)
		return fail(EINVAL, "no middlebox address: pass one, or set WEIR_ADDR");
	for (;;) {
		size_t length = strcspn(list, ",");
		int err = add_box(boxes, list, length);

		if (err || !list[length])
			return err;
		list += length + 1;
	}
}

int options_take_boxes(struct options *options, const char *list)
{
	return resolve_boxes(&options->boxes, list ?: variable_text("WEIR_ADDR"));
}

int options_take_standby(struct options *options, const char *given)
{
	const char *list = given ?: variable_text("WEIR_STANDBY");
	int err = list && *list ? resolve_boxes(&options->standby, list) : 0;

	return err ? fail(-err, "the standby: %s", last_error()) : 0;
}

bool options_are_in_environment(void)
{
	return variable_text("WEIR_ADDR") || variable_text("WEIR_JOB") ||
	       variable_text(options_key_variable());
}

int options_check_cancelled(const struct options *options)
{
	return options->cancelled && *options->cancelled ?
		       fail(ECANCELED, "the communicator was aborted or closed") :
		       0;
}

uint64_t options_join_deadline(const struct options *options)
{
	struct join_clock *clock = options->join_clock;

	clock->deadline_ns += suspended_ns(&clock->checked_ns, now_ns());
	return clock->deadline_ns;
}

unsigned int boxes_find(const struct boxes *boxes, const struct weir_endpoint *box)
{
	unsigned int place = 0;

	while (place < boxes->count && !endpoint_equal(&boxes->at[place], box))
		place++;
	return place;
}

int boxes_name_one(const struct boxes *boxes, unsigned int stripe, int err)
{
	if (!err || boxes->count == 1)
		return err;
	return fail(-err, "%s (at the %s %s)", last_error(),
		    stripe < boxes->hosts ? "host's box" : "middlebox",
		    endpoint_text(&boxes->at[stripe]).text);
}

struct boxes_text options_boxes_text(const struct options *options)
{
	const struct boxes *boxes = &options->boxes;
	struct boxes_text out = { "" };
	size_t used = 0;

	if (boxes->hosts > 1) {
		snprintf(out.text, sizeof(out.text), "the boxes of its %u hosts%s", boxes->hosts,
			 boxes->count > boxes->hosts ? " and of WEIR_ADDR" : "");
		return out;
	}
	for (unsigned int i = 0; i < MIN(boxes->count, NAMED_BOXES); i++)
		used += snprintf(out.text + used, sizeof(out.text) - used, "%s%s", i ? "," : "",
				 endpoint_text(&boxes->at[i]).text);
	if (boxes->count > NAMED_BOXES)
		snprintf(out.text + used, sizeof(out.text) - used, " and %u more",
			 boxes->count - NAMED_BOXES);
	return out;
}

/* Without a box, the ranks may turn out to need no job and no key. */
static int resolve_job(struct options *options, const struct weir_comm_opts *opts)
{
	const bool has_boxes = opts->addr || variable_text("WEIR_ADDR");
	const bool has_job = opts->job || variable_text("WEIR_JOB");
	int err = has_boxes ? options_take_boxes(options, opts->addr) : 0;

	options->has_key = has_boxes || opts->key || variable_text(options_key_variable());
	err = err ?: options_take_standby(options, opts->standby);
	if (!err && options->standby.count && !has_boxes)
		return fail(EINVAL, "there is a standby, but no box: pass one, or set WEIR_ADDR");
	err = err ?: options_take_job(options, has_boxes || has_job ? opts->job : WEIR_RUN_JOB);
	return err || !options->has_key ? err : options_take_key(options, opts->key);
}

static int resolve_timeouts(struct options *options, const struct weir_comm_opts *opts)
{
	int err = opts->timeout_ms ? 0 : variable_timeout("WEIR_TIMEOUT", &options->timeout_ms);

	if (err || opts->join_timeout_ms)
		return err;
	return variable_timeout("WEIR_JOIN_TIMEOUT", &options->join_timeout_ms);
}

static int resolve_backlog(struct options *options, size_t given)
{
	const char *text = given ? NULL : variable_text("WEIR_BACKLOG");
	uint64_t bytes = given ?: DEFAULT_BACKLOG_BYTES;

	if (text && (!parse_size(text, &bytes) || !bytes))
		return fail(EINVAL, "WEIR_BACKLOG is '%s'; it takes a size such as 512M", text);
	options->backlog_bytes = bytes;
	return 0;
}

static int resolve_threads(struct options *options, size_t given)
{
	const char *text = given ? NULL : variable_text("WEIR_THREADS");
	uint64_t threads = given;

	if (given > WEIR_MAX_THREADS)
		return fail(EINVAL, "%zu threads are not possible: a communicator has 1 to %d",
			    given, WEIR_MAX_THREADS);
	if (text && strcasecmp(text, "auto") != 0 &&
	    !parse_number(text, 1, WEIR_MAX_THREADS, &threads))
		return fail(EINVAL, "WEIR_THREADS is '%s'; it takes a number from 1 to %d, or auto",
			    text, WEIR_MAX_THREADS);
	options->threads = threads;
	return 0;
}

static int resolve_precision(struct options *options, const char *name)
{
	while (name && strcasecmp(name, precision_names[options->precision]) != 0)
		if (++options->precision == PRECISION_COUNT)
			return fail(
				EINVAL,
				"WEIR_PRECISION is '%s'; it takes level, block, element, half or default",
				name);
	return 0;
}

/* To a box, an independent communicator is a subset that has no parent. */
static int resolve_launch(struct options *options, const struct weir_comm_opts *opts)
{
	if (opts->independent && !(opts->launch && *opts->launch))
		return fail(EINVAL, "an independent communicator needs a launch name in its opts");
	options->launch = launch_identify(opts->launch, options->size);
	options->subset = opts->independent ? options->launch | 1 : 0;
	return 0;
}

int options_resolve(struct options *options, const struct weir_comm_opts *given)
{
	struct weir_comm_opts opts = { 0 };
	int err = given ? copy_opts(&opts, given) : 0;

	*options = (struct options){
		.timeout_ms = opts.timeout_ms ?: DEFAULT_TIMEOUT_MS,
		.join_timeout_ms = opts.join_timeout_ms ?: USUAL_JOIN_TIMEOUT_MS,
		.has_usual_join_timeout =
			!opts.join_timeout_ms && !variable_text("WEIR_JOIN_TIMEOUT"),
		.shares_memory = true,
		.skips_zeros = true,
	};
	err = err ?: auth_init();
	err = err ?: resolve_job(options, &opts);
	err = err ?: resolve_precision(options, variable_text("WEIR_PRECISION"));
	err = err ?: variable_switch("WEIR_SHM", &options->shares_memory);
	err = err ?: variable_switch("WEIR_SPARSE", &options->skips_zeros);
	err = err ?: resolve_timeouts(options, &opts);
	err = err ?: resolve_backlog(options, opts.backlog_bytes);
	err = err ?: resolve_threads(options, opts.threads);
	err = err ?: resolve_rank(options, &opts);
	return err ?: resolve_launch(options, &opts);
}
