// SPDX-License-Identifier: MIT
/* Joins the job when MPI starts, and leaves it when MPI ends. */
#include <sodium.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"
#include "common/variable.h"
#include "mpi/agree.h"
#include "mpi/comms.h"
#include "mpi/copy.h"
#include "mpi/progress.h"
#include "mpi/settings.h"
#include "mpi/summary.h"

static struct settings settings;
/* What the program was told. MPI may be running at a higher level. */
static int thread_level = MPI_THREAD_MULTIPLE;

/* A flag that any rank sets holds for all. */
static void share_flags(void)
{
	int64_t flags[] = { settings.must_use_weir, settings.summary, settings.has_boxes };

	agree_on_largest(MPI_COMM_WORLD, flags, ARRAY_SIZE(flags));
	settings.must_use_weir = flags[0];
	settings.summary = flags[1];
	settings.has_boxes = flags[2];
}

static int prepare(void)
{
	int err = settings_read(&settings);
	MPI_Comm parent;

	agree_that_all_are_here(settings.join_timeout_ms);
	share_flags();
	if (!err && settings.has_boxes)
		err = settings_check_boxes();
	mpi.Comm_get_parent(&parent);
	if (!err && parent != MPI_COMM_NULL)
		err = fail(EBUSY, "it was spawned, and the job belongs to its parents");
	return err ?: progress_start();
}

struct launch_name {
	char text[33];
};

/* So that the ranks of two mpiruns never meet at the box, whatever their variables say. */
static struct launch_name draw_launch(void)
{
	struct launch_name name;
	unsigned char bytes[sizeof(name.text) / 2];

	randombytes_buf(bytes, sizeof(bytes));
	sodium_bin2hex(name.text, sizeof(name.text), bytes, sizeof(bytes));
	agree_on_first(MPI_COMM_WORLD, &name, sizeof(name));
	return name;
}

static int join(struct weir_comm **world, size_t host_ranks)
{
	const struct launch_name launch = draw_launch();
	struct weir_comm_opts opts = { .sz = sizeof(opts),
				       .launch = launch.text,
				       .host_ranks = host_ranks,
				       .timeout_ms = settings.timeout_ms,
				       .join_timeout_ms = settings.join_timeout_ms };
	int err;

	mpi.Comm_rank(MPI_COMM_WORLD, &opts.rank);
	mpi.Comm_size(MPI_COMM_WORLD, &opts.size);
	/* The last agreement may still have a message to send to a rank that has to join too. */
	progress_hand_over();
	err = weir_comm_open(world, &opts);
	progress_take_back();
	/* MPI promises sums over all ranks, whatever the job allows. */
	err = err ?: weir_comm_use_quorum(*world, 0);
	/* Neighbours in an MPI buffer may be unrelated quantities. */
	return err ?: weir_comm_set_precision(*world, WEIR_PRECISION_ELEMENT);
}

static void say_why_not(void)
{
	fprintf(stderr, "weir: %s: %s\n",
		settings.must_use_weir ? "cannot start" : "warning: leaving all collectives to MPI",
		last_error());
}

static void fall_back(void)
{
	int rank;

	mpi.Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0)
		say_why_not();
	if (settings.must_use_weir) {
		/* Unlike MPI_Abort, this cannot end a rank before its message is out. */
		mpi.Finalize();
		exit(EXIT_FAILURE);
	}
}

static int finish(MPI_Comm self, int keyval, void *value, void *unused)
{
	(void)self, (void)keyval, (void)value, (void)unused;
	if (settings.summary)
		summary_print();
	comms_stop();
	copy_stop();
	progress_stop();
	return MPI_SUCCESS;
}

/*
 * MPI_Finalize begins by deleting MPI_COMM_SELF's attributes, the newest first. Libraries make
 * their last collectives from there, so Weir must outlast them, which a wrapper of MPI_Finalize
 * could not.
 */
static void finish_at_finalize(void)
{
	int keyval;

	mpi.Comm_create_keyval(mpi.copy_nothing, finish, &keyval, NULL);
	mpi.Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
	mpi.Comm_free_keyval(&keyval);
}

static void start(void)
{
	struct weir_comm *world = NULL;
	int err = agree_on_outcome(MPI_COMM_WORLD, prepare());
	const size_t host_ranks = err ? 0 : agree_count_alike(MPI_COMM_WORLD, weir_host_id());

	err = err ?: agree_on_outcome(MPI_COMM_WORLD, join(&world, host_ranks));
	if (err) {
		weir_comm_close(world);
		progress_stop();
		fall_back();
	} else {
		copy_start();
		comms_start(world, settings.must_use_weir,
			    !settings.has_boxes && host_ranks == (size_t)weir_comm_size(world));
	}
	finish_at_finalize();
}

/*
 * Returns code. An MPI other than Open MPI cannot be asked for the rank, so that comes from the
 * launcher's variables.
 */
static int leave_to_other_mpi(int code)
{
	const char *rank = variable_text("PMI_RANK")	      ?:
				   variable_text("PMIX_RANK") ?:
								variable_text("SLURM_PROCID");

	settings_read(&settings);
	set_error("libweir-mpi.so works only with Open MPI, and this program uses %s",
		  library_path());
	if (settings.must_use_weir || !rank || !strcmp(rank, "0"))
		say_why_not();
	if (settings.must_use_weir)
		exit(EXIT_FAILURE);
	return code;
}

static int start_open_mpi(int *argc, char ***argv, int required, int *provided)
{
	/* The thread that keeps MPI moving needs this much. */
	int code = mpi.Init_thread(argc, argv, MAX(required, MPI_THREAD_SERIALIZED), provided);

	if (code != MPI_SUCCESS)
		return code;
	thread_level = *provided = MIN(*provided, required);
	start();
	return MPI_SUCCESS;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
	if (!library_load())
		return leave_to_other_mpi(mpi.Init_thread(argc, argv, required, provided));
	return start_open_mpi(argc, argv, required, provided);
}

int MPI_Init(int *argc, char ***argv)
{
	/* Open MPI's own MPI_Init takes its level from this variable. */
	const char *asked = getenv("OMPI_MPI_THREAD_LEVEL");
	uint64_t level = MPI_THREAD_SINGLE;
	int provided;

	if (!library_load())
		return leave_to_other_mpi(mpi.Init(argc, argv));
	if (asked && !parse_number(asked, MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE, &level))
		level = MPI_THREAD_MULTIPLE;
	return start_open_mpi(argc, argv, (int)level, &provided);
}

int MPI_Query_thread(int *provided)
{
	bool is_open_mpi = library_load();
	int code = mpi.Query_thread(provided);

	if (is_open_mpi && code == MPI_SUCCESS)
		*provided = MIN(*provided, thread_level);
	return code;
}

REPLACE_PMPI_TOO(MPI_Init_thread);
REPLACE_PMPI_TOO(MPI_Init);
REPLACE_PMPI_TOO(MPI_Query_thread);
