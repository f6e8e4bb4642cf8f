// SPDX-License-Identifier: MIT
#include "mpi/settings.h"

#include <limits.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"

/* MPI lets a rank wait for another as long as it takes. */
#define DEFAULT_TIMEOUT_MS UINT_MAX
/* Short, since MPI has just brought the ranks together. */
#define DEFAULT_JOIN_TIMEOUT_MS 10000

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static int read_flag(const char *name, const char *off, const char *on, bool *flag)
{
	const char *value = variable(name) ?: off;

	*flag = strcmp(value, off) != 0;
	if (*flag && strcmp(value, on) != 0)
		return fail(EINVAL, "%s is '%s'; set it to %s or %s", name, value, off, on);
	return 0;
}

static int read_duration(const char *name, unsigned int *ms)
{
	const char *value = variable(name);
	uint64_t ns;

	if (!value)
		return 0;
	if (!parse_duration(value, &ns) || ns < NS_PER_MS)
		return fail(EINVAL, "%s is '%s'; give 1ms or more, as in 30s or 5min", name, value);
	*ms = MIN(ns / NS_PER_MS, UINT_MAX);
	return 0;
}

/* libweir would notice too, but only after the other ranks had begun to wait for this one. */
static int require(const char *name)
{
	if (!variable(name))
		return fail(EINVAL, "%s is not set; pass it to every rank with 'mpirun -x %s'",
			    name, name);
	return 0;
}

int settings_read(struct settings *settings)
{
	int err;

	*settings = (struct settings){ .timeout_ms = DEFAULT_TIMEOUT_MS,
				       .join_timeout_ms = DEFAULT_JOIN_TIMEOUT_MS };
	err = read_flag("WEIR_FALLBACK", "1", "0", &settings->must_use_weir);
	err = err ?: read_flag("WEIR_MPI_SUMMARY", "0", "1", &settings->summary);
	err = err ?: read_duration("WEIR_MPI_TIMEOUT", &settings->timeout_ms);
	err = err ?: read_duration("WEIR_MPI_JOIN_TIMEOUT", &settings->join_timeout_ms);
	err = err ?: require("WEIR_ADDR");
	err = err ?: require("WEIR_JOB");
	return err ?: variable("WEIR_KEY") ? 0 : require("WEIR_KEY_FILE");
}
