// SPDX-License-Identifier: MIT
/*
 * Ranks whose launch names differ never meet. So a variable is used only if it is the same on every
 * rank, and a launcher is asked only if it has started all of them. A name that is too vague does
 * less harm, since the box still notices two launches when both claim one rank.
 */
#include "lib/base/launch.h"

#include <sodium.h>
#include <string.h>

#include "common/number.h"
#include "common/util.h"
#include "common/variable.h"
#include "join.h"

uint64_t keyed_hash(const void *bytes, size_t length, uint64_t first, uint64_t second)
{
	const uint64_t key[] = { first, second };
	uint64_t digest;

	crypto_shorthash((unsigned char *)&digest, bytes, length, (const unsigned char *)key);
	return digest;
}

static uint64_t mix(uint64_t name, const void *bytes, size_t length)
{
	return keyed_hash(bytes, length, name, 0) & ~WEIR_LAUNCH_UNIQUE;
}

static uint64_t mix_variable(uint64_t name, const char *variable)
{
	const char *text = variable_text(variable) ?: "";

	return mix(name, text, strlen(text));
}

/* The number in a variable, or 0 if it has none. */
static uint64_t count_in(const char *variable)
{
	uint64_t count;

	return parse_number(variable_text(variable) ?: "", 1, UINT32_MAX, &count) ? count : 0;
}

/* Whether a launcher can have started all the ranks. started is 0 if it does not say how many. */
static bool covers(uint64_t started, uint64_t size)
{
	return !started || started == size;
}

static uint64_t slurm_tasks(void)
{
	return count_in("SLURM_STEP_NUM_TASKS") ?: count_in("SLURM_NTASKS");
}

/* A job that is requeued keeps its id and numbers its steps from 0 again, so restarts count too. */
static uint64_t mix_slurm_step(uint64_t name)
{
	name = mix_variable(name, "SLURM_JOB_ID");
	name = mix_variable(name, "SLURM_RESTART_COUNT");
	return mix_variable(name, "SLURM_STEP_ID");
}

/* Finds torchrun's own "attempt_" folder in a path. The user's --log-dir may have one before it. */
static const char *find_attempt(const char *path)
{
	const char *last = NULL;

	for (; (path = strstr(path, "/attempt_")); path++)
		last = path;
	return last;
}

/*
 * The run id and the port are the same on all nodes. MASTER_ADDR is of no use, as nodes may spell
 * it differently, and nor is the restart count, as each node counts only its own. So with several
 * nodes the name may stay the same from one attempt to the next.
 */
static uint64_t name_torchrun(void)
{
	const char *errors = variable_text("TORCHELASTIC_ERROR_FILE") ?: "";
	const char *attempt = find_attempt(errors);
	uint64_t name = mix_variable(mix_variable(0, "TORCHELASTIC_RUN_ID"), "MASTER_PORT");
	uint64_t nodes = count_in("GROUP_WORLD_SIZE");

	/* Each torchrun makes a folder with a random name, and in it one for each attempt. */
	if (nodes == 1 && attempt)
		return mix(name, errors, strchrnul(attempt + 1, '/') - errors) | WEIR_LAUNCH_UNIQUE;
	/* Without --rdzv-id all runs are "none", but a step with all nodes differs. */
	if (!strcmp(variable_text("TORCHELASTIC_RUN_ID"), "none") && nodes &&
	    count_in("SLURM_STEP_NUM_TASKS") == nodes)
		return mix_slurm_step(name);
	return name;
}

/* Open MPI 4's namespaces have only 16 bits that vary, but it also draws a key for each launch. */
static uint64_t name_pmix(void)
{
	return mix_variable(mix_variable(0, "PMIX_NAMESPACE"),
			    "OMPI_MCA_orte_precondition_transports") |
	       WEIR_LAUNCH_UNIQUE;
}

/*
 * Only the innermost launcher is asked. Slurm's variables differ between the ranks of one mpirun,
 * whose own node has those of the batch script, and between torchruns that have a step each.
 */
static uint64_t ask_launcher(unsigned int size)
{
	uint64_t mpi_ranks = count_in("OMPI_COMM_WORLD_SIZE");

	if (variable_text("TORCHELASTIC_RUN_ID"))
		return covers(count_in("WORLD_SIZE"), size) ? name_torchrun() : 0;
	if (!mpi_ranks && variable_text("SLURM_STEP_ID"))
		return covers(slurm_tasks(), size) ? mix_slurm_step(0) | WEIR_LAUNCH_UNIQUE : 0;
	return variable_text("PMIX_NAMESPACE") && covers(mpi_ranks, size) ? name_pmix() : 0;
}

uint64_t launch_identify(const char *given, unsigned int size)
{
	const char *name = given && *given ? given : variable_text("WEIR_LAUNCH");

	return name ? mix(0, name, strlen(name)) | WEIR_LAUNCH_UNIQUE : ask_launcher(size);
}

unsigned int launch_host_ranks(unsigned int size)
{
	uint64_t nodes = count_in("SLURM_STEP_NUM_NODES");

	if (count_in("WORLD_SIZE") == size && count_in("LOCAL_WORLD_SIZE"))
		return MIN(count_in("LOCAL_WORLD_SIZE"), size);
	if (count_in("OMPI_COMM_WORLD_SIZE") == size)
		return MIN(count_in("OMPI_COMM_WORLD_LOCAL_SIZE"), size);
	if (slurm_tasks() == size && nodes)
		return nodes == 1 ? size : 1;
	return 0;
}

uint64_t launch_after(uint64_t launch, uint32_t run)
{
	return mix(launch, &run, sizeof(run)) | WEIR_LAUNCH_UNIQUE;
}
