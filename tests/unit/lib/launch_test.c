// SPDX-License-Identifier: MIT
/* Which environments name the same launch. */
#include "lib/base/launch.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"
#include "join.h"
#include "support/test.h"

#define SIZE 4

#define SRUN   "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 "
#define MPIRUN "OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=509018113 "
#define NODES  "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 WORLD_SIZE=4 GROUP_WORLD_SIZE=2 "
#define NODE   NODES "GROUP_WORLD_SIZE=1 "
#define ERRORS "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_"

/* Sets the variables that the two strings list. If one is listed twice, the later value counts. */
static uint64_t name_in(const char *common, const char *own, const char *given)
{
	char words[512], *rest = words, *word;

	snprintf(words, sizeof(words), "%s %s", common, own);
	clearenv();
	while ((word = strsep(&rest, " "))) {
		const char *variable = strsep(&word, "=");

		if (word)
			setenv(variable, word, true);
	}
	return launch_identify(given, SIZE);
}

struct row {
	const char *common, *one, *other;
};

static void compare(const struct row *rows, size_t count, bool same)
{
	for (const struct row *row = rows; row < rows + count; row++)
		if ((name_in(row->common, row->one, NULL) ==
		     name_in(row->common, row->other, NULL)) != same)
			fail_msg("with %s: %s and %s", row->common, row->one, row->other);
}

TEST(ranks_of_one_launch_have_one_name)
{
	static const struct row rows[] = {
		{ SRUN, "SLURM_PROCID=0 SLURM_NODEID=0", "SLURM_PROCID=3 SLURM_NODEID=1" },
		/* One step for each node, with or without PMIx; one job each; no Slurm at all. */
		{ SRUN "SLURM_STEP_NUM_TASKS=2", "", "SLURM_STEP_ID=1" },
		{ SRUN "SLURM_STEP_NUM_TASKS=2", "PMIX_NAMESPACE=a",
		  "SLURM_STEP_ID=1 PMIX_NAMESPACE=b" },
		{ "", "SLURM_JOB_ID=7", "SLURM_JOB_ID=8" },
		{ "", SRUN "SLURM_STEP_NUM_TASKS=3", "" },
		/* The node of mpirun has the batch script's variables, and the others a step's. */
		{ MPIRUN, "SLURM_JOB_ID=7", SRUN },
		{ MPIRUN "OMPI_COMM_WORLD_SIZE=2", "", "PMIX_NAMESPACE=1" },
		{ NODES, "MASTER_ADDR=localhost", "MASTER_ADDR=node0" },
		{ NODES, "TORCHELASTIC_RESTART_COUNT=1 " ERRORS "a/attempt_1/0/e",
		  "TORCHELASTIC_RESTART_COUNT=0 " ERRORS "b/attempt_0/0/e" },
		{ NODES SRUN "SLURM_STEP_NUM_TASKS=1", "", "SLURM_STEP_ID=1" },
		/* An elastic run, in which a node of another Slurm job replaces one. */
		{ NODES SRUN "TORCHELASTIC_RUN_ID=x", "SLURM_STEP_NUM_TASKS=2", "SLURM_JOB_ID=8" },
		{ NODE, ERRORS "a/attempt_0/0/e", ERRORS "a/attempt_0/3/e" },
		{ "WEIR_LAUNCH=x", SRUN, MPIRUN },
	};

	compare(rows, ARRAY_SIZE(rows), true);
}

TEST(two_launches_have_two_names)
{
	static const struct row rows[] = {
		{ SRUN, "", "SLURM_JOB_ID=8" },
		{ SRUN, "", "SLURM_STEP_ID=1" },
		{ SRUN, "", "SLURM_RESTART_COUNT=1" },
		{ SRUN, "SLURM_JOB_ID=1 SLURM_STEP_ID=11", "SLURM_JOB_ID=11 SLURM_STEP_ID=1" },
		{ MPIRUN SRUN, "", "PMIX_NAMESPACE=1" },
		{ MPIRUN, "", "OMPI_MCA_orte_precondition_transports=1" },
		{ "", "PMIX_NAMESPACE=a", "PMIX_NAMESPACE=b" },
		{ NODES, "", "MASTER_PORT=29501" },
		{ NODES, "TORCHELASTIC_RUN_ID=x", "TORCHELASTIC_RUN_ID=y" },
		{ NODES SRUN "SLURM_STEP_NUM_TASKS=2", "", "SLURM_JOB_ID=8" },
		{ NODE, ERRORS "a/attempt_0/0/e", ERRORS "b/attempt_0/0/e" },
		{ NODE, ERRORS "a/attempt_1/0/e", ERRORS "a/attempt_10/0/e" },
		/* The user's --log-dir has such a name too. */
		{ NODE, ERRORS "/attempt_1/a/attempt_0/0/e", ERRORS "/attempt_1/b/attempt_0/0/e" },
		{ SRUN, "WEIR_LAUNCH=x", "WEIR_LAUNCH=y" },
	};

	compare(rows, ARRAY_SIZE(rows), false);
}

TEST(a_given_name_comes_first)
{
	assert_int_equal(name_in(SRUN, "WEIR_LAUNCH=x", "y"), name_in("", "WEIR_LAUNCH=y", ""));
}

TEST(a_name_that_may_recur_is_not_called_unique)
{
	assert_int_equal(name_in("", "", NULL), 0);
	assert_false(name_in(NODES, "", NULL) & WEIR_LAUNCH_UNIQUE);
	assert_true(name_in(SRUN, "", NULL) & WEIR_LAUNCH_UNIQUE);
	assert_true(launch_after(0, 1) & WEIR_LAUNCH_UNIQUE);
	assert_int_not_equal(launch_after(0, 1), launch_after(0, 2));
}

TEST_MAIN()
