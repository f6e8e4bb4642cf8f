// SPDX-License-Identifier: MIT
/* Joins the job when MPI starts, and leaves it when MPI ends. */
#include <sodium.h>
#include <stdio.h>

#include "common/error.h"
#include "common/util.h"
#include "common/variable.h"
#include "mpi/agree.h"
#include "mpi/call.h"
#include "mpi/choices.h"
#include "mpi/comms.h"
#include "mpi/copy.h"
#include "mpi/progress.h"
#include "mpi/settings.h"
#include "mpi/summary.h"

/* A flag that any rank sets holds for all. */
static void share_flags(void)
{
	int64_t flags[] = { settings.must_use_weir, settings.summary, settings.has_boxes,
			    settings.takes_all };

	agree_on_largest(MPI_COMM_WORLD, flags, ARRAY_SIZE(flags));
	settings.must_use_weir = flags[0];
	settings.summary = flags[1];
	settings.has_boxes = flags[2];
	settings.takes_all = flags[3];
}

static int prepare(void)
{
	int err = settings_read();
	MPI_Comm parent;

	agree_that_all_are_here(settings.join_timeout_ms);
	share_flags();
	if (!err && settings.has_boxes)
		err = settings_check_boxes();
	mpi.Comm_get_parent(&parent);
	if (!err && parent != MPI_COMM_NULL)
		err = fail(EBUSY, "it was spawned, and the job belongs to its parents");
	return err;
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

static int join(struct channel **world, size_t host_ranks)
{
	const struct launch_name launch = draw_launch();
	struct weir_comm_opts opts = { .sz = sizeof(opts),
				       .launch = launch.text,
				       .host_ranks = host_ranks,
				       .timeout_ms = settings.timeout_ms,
				       .join_timeout_ms = settings.join_timeout_ms };

	mpi.Comm_rank(MPI_COMM_WORLD, &opts.rank);
	mpi.Comm_size(MPI_COMM_WORLD, &opts.size);
	return channel_open(world, MPI_COMM_WORLD, &opts, NULL, NULL, 0) ?: channel_wait(*world);
}

/*
 * What the choices between Weir and MPI depend on, besides the network's pace. The hosts' names are
 * no part of it, so a job that a scheduler puts on other hosts gets the same bits.
 */
static uint64_t describe_setup(int size, int host_ranks)
{
	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	const char *texts[] = { version, variable_text("WEIR_ADDR") ?: "" };
	const int numbers[] = { size, host_ranks };
	uint64_t setup = choices_mix(0, numbers, sizeof(numbers));
	int length;

	mpi.Get_library_version(version, &length);
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		setup = choices_mix(setup, texts[i], strlen(texts[i]));
	return setup;
}

static void say_why_not(void)
{
	fprintf(stderr, "weir: %s: %s\n",
		settings.must_use_weir ? "cannot start" : "warning: leaving all collectives to MPI",
		last_error());
}

static bool has_fallen_back;

static void fall_back(void)
{
	int rank;

	has_fallen_back = true;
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
		summary_print(!settings.takes_all && !has_fallen_back);
	call_follow(NULL);
	comms_stop();
	channels_stop();
	copy_stop();
	progress_stop();
	return MPI_SUCCESS;
}

static int copy_nothing(MPI_Comm self, int keyval, void *unused, void *value, void *copy,
			int *is_set)
{
	(void)self, (void)keyval, (void)unused, (void)value, (void)copy;
	*is_set = false;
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

	mpi.Comm_create_keyval(copy_nothing, finish, &keyval, NULL);
	mpi.Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
	mpi.Comm_free_keyval(&keyval);
}

static int use_weir(void)
{
	const int host_ranks = agree_count_alike(MPI_COMM_WORLD, weir_host_id());
	struct channel *world = NULL;
	struct wins wins = { 0 };
	uint64_t setup;
	int size, err;

	mpi.Comm_size(MPI_COMM_WORLD, &size);
	setup = describe_setup(size, host_ranks);
	types_start();
	copy_start();
	progress_start();
	err = agree_on_outcome(MPI_COMM_WORLD, join(&world, host_ranks));
	if (!err && !settings.takes_all && size > 1)
		err = choices_find(world, setup, host_ranks < size, NULL, &wins);
	if (err) {
		channel_release(world);
		return err;
	}
	comms_start(world, setup, &wins);
	call_follow(&wins);
	return 0;
}

/* MPI itself may make collectives as it starts. */
static void before_init(void)
{
	library_load();
	call_follow(NULL);
}

/* Takes the code of MPI's own function, and returns it. */
static int after_init(int code)
{
	if (code != MPI_SUCCESS)
		return code;
	if (mpi.is_stand_in) {
		settings_read();
		set_error("%s is only a stand-in for MPI", library_path());
		say_why_not();
		if (settings.must_use_weir)
			exit(EXIT_FAILURE);
		return code;
	}
	if (agree_on_outcome(MPI_COMM_WORLD, prepare()) ?: use_weir()) {
		fall_back();
		call_follow(NULL);
	}
	finish_at_finalize();
	return code;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
	before_init();
	return after_init(mpi.Init_thread(argc, argv, required, provided));
}

int MPI_Init(int *argc, char ***argv)
{
	before_init();
	return after_init(mpi.Init(argc, argv));
}

REPLACE_PMPI_TOO(MPI_Init_thread);
REPLACE_PMPI_TOO(MPI_Init);
