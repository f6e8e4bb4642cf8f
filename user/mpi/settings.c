// SPDX-License-Identifier: MIT
#include "mpi/settings.h"

#include <limits.h>

#include "common/error.h"
#include "common/variable.h"
#include "mpi/library.h"

/* MPI lets a rank wait for another as long as it takes. */
#define DEFAULT_TIMEOUT_MS UINT_MAX
/* Short, since MPI has just brought the ranks together. */
#define DEFAULT_JOIN_TIMEOUT_MS 10000

#ifdef OPEN_MPI
#define PASS_OPTION "-x"
#else
#define PASS_OPTION "-genvlist"
#endif

struct settings settings;

/* libweir would notice too, but only after the other ranks had begun to wait for this one. */
static int require(const char *name)
{
	if (!variable_text(name))
		return fail(EINVAL,
			    "%s is not set; pass it to every rank with 'mpirun " PASS_OPTION " %s'",
			    name, name);
	return 0;
}

int settings_read(void)
{
	bool may_fall_back = true;
	int err;

	settings = (struct settings){ .timeout_ms = DEFAULT_TIMEOUT_MS,
				      .join_timeout_ms = DEFAULT_JOIN_TIMEOUT_MS };
	err = variable_switch("WEIR_FALLBACK", &may_fall_back);
	settings.must_use_weir = err || !may_fall_back;
	err = err ?: variable_switch("WEIR_MPI_ALL", &settings.takes_all);
	settings.takes_all |= settings.must_use_weir;
	err = err ?: variable_switch("WEIR_MPI_SUMMARY", &settings.summary);
	err = err ?: variable_timeout("WEIR_TIMEOUT", &settings.timeout_ms);
	settings.has_boxes = variable_text("WEIR_ADDR");
	return err ?: variable_timeout("WEIR_JOIN_TIMEOUT", &settings.join_timeout_ms);
}

int settings_check_boxes(void)
{
	int err = require("WEIR_ADDR") ?: require("WEIR_JOB");

	return err ?: variable_text("WEIR_KEY") ? 0 : require("WEIR_KEY_FILE");
}
