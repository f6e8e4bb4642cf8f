// SPDX-License-Identifier: MIT
#include "mpi/comms.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/queue.h>

#include "common/error.h"
#include "common/util.h"
#include "mpi/agree.h"
#include "mpi/progress.h"

/*
 * Opening costs as much as hundreds of small calls. Once a program has freed this many
 * communicators before their WORTHWHILE_CALLS, later ones must last that long to be opened.
 */
#define SHORT_LIVES	 8
#define WORTHWHILE_CALLS 100

/*
 * On one host MPI has shared memory too, and needs no fixed point. Weir is faster there only once
 * a call outgrows the caches, since it works through the vector in pieces that stay in them.
 */
#define ONE_HOST_LEAST_BYTES (8UL << 20)

/* An attribute of a communicator, from its first collective on. */
struct binding {
	LIST_ENTRY(binding) link;
	struct weir_comm *weir; /* NULL: MPI has its calls */
	uint64_t calls;
	uint64_t open_at; /* the number of the call that opens it */
	int64_t tag;
	bool warned; /* one of its ranks has heard a warning */
};

static struct {
	struct weir_comm *world;
	bool must_use_weir, takes_every_size;
	int keyval;
	pthread_mutex_t lock; /* of bindings */
	LIST_HEAD(, binding) bindings;
	atomic_uint tags, short_lives;
	atomic_bool warned, unreachable;
} comms = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int unbind(MPI_Comm comm, int keyval, void *value, void *unused)
{
	struct binding *binding = value;

	(void)comm, (void)keyval, (void)unused;
	pthread_mutex_lock(&comms.lock);
	LIST_REMOVE(binding, link);
	pthread_mutex_unlock(&comms.lock);
	if (binding->weir && binding->calls < WORTHWHILE_CALLS)
		comms.short_lives++;
	weir_comm_close(binding->weir);
	free(binding);
	return MPI_SUCCESS;
}

void comms_start(struct weir_comm *world, bool must_use_weir, bool is_on_one_host)
{
	mpi.Comm_create_keyval(mpi.copy_nothing, unbind, &comms.keyval, NULL);
	comms.world = world;
	comms.must_use_weir = must_use_weir;
	comms.takes_every_size = must_use_weir || !is_on_one_host;
}

void comms_stop(void)
{
	struct binding *binding;

	if (!comms.world)
		return;
	/* MPI may yet delete these attributes, so the bindings themselves stay. */
	for (binding = LIST_FIRST(&comms.bindings); binding; binding = LIST_NEXT(binding, link)) {
		weir_comm_close(binding->weir);
		binding->weir = NULL;
	}
	mpi.Comm_free_keyval(&comms.keyval);
	weir_comm_close(comms.world);
	comms.world = NULL;
}

bool comms_eligible(MPI_Comm comm)
{
	int is_inter, size;

	if (!comms.world || !comm || comm == MPI_COMM_NULL)
		return false;
	mpi.Comm_test_inter(comm, &is_inter);
	mpi.Comm_size(comm, &size);
	return !is_inter && size > 1;
}

bool comms_take_size(size_t bytes)
{
	return comms.takes_every_size || bytes >= ONE_HOST_LEAST_BYTES;
}

/* Whether comm has ranks from another MPI_COMM_WORLD. If so, all of its ranks find that it has. */
static bool spans_worlds(MPI_Comm comm)
{
	MPI_Group group, world, outside;
	int count;

	mpi.Comm_group(comm, &group);
	mpi.Comm_group(MPI_COMM_WORLD, &world);
	mpi.Group_difference(group, world, &outside);
	mpi.Group_size(outside, &count);
	mpi.Group_free(&outside);
	mpi.Group_free(&group);
	mpi.Group_free(&world);
	return count;
}

/* Joins with comm's ranks, by their numbers in MPI_COMM_WORLD. */
static int join_subset(MPI_Comm comm, struct binding *binding)
{
	MPI_Group group, world;
	int *ranks, *own, size, err;

	mpi.Comm_size(comm, &size);
	ranks = calloc(size, 2 * sizeof(*ranks));
	if (!ranks)
		return fail(ENOMEM, "out of memory");
	own = ranks + size;
	for (int i = 0; i < size; i++)
		own[i] = i;
	mpi.Comm_group(comm, &group);
	mpi.Comm_group(MPI_COMM_WORLD, &world);
	mpi.Group_translate_ranks(group, size, own, world, ranks);
	mpi.Group_free(&group);
	mpi.Group_free(&world);

	progress_hand_over();
	err = weir_comm_subset(&binding->weir, comms.world, ranks, size, binding->tag);
	progress_take_back();
	free(ranks);
	return err;
}

/* The ranks have used different communicators before, so they agree before any of them acts. */
static void plan(MPI_Comm comm, struct binding *binding)
{
	enum {
		TAG,
		WARNED,
		UNREACHABLE,
		WASTEFUL,
		VOTES
	};
	int64_t votes[VOTES] = {
		/* No rank proposes a tag twice, or one of another's. */
		[TAG] = (int64_t)++comms.tags * weir_comm_size(comms.world) +
			weir_comm_rank(comms.world),
		[WARNED] = comms.warned,
		[UNREACHABLE] = comms.unreachable,
		[WASTEFUL] = comms.short_lives >= SHORT_LIVES,
	};

	agree_on_largest(comm, votes, VOTES);
	binding->tag = votes[TAG];
	binding->warned = votes[WARNED];
	if (comms.must_use_weir || !votes[UNREACHABLE])
		binding->open_at =
			votes[WASTEFUL] && !comms.must_use_weir ? WORTHWHILE_CALLS + 1 : 1;
}

static struct binding *bind_new(MPI_Comm comm)
{
	struct binding *binding = calloc(1, sizeof(*binding));

	if (!binding)
		return NULL;
	/* Ranks of another world may not have this library, so there can be no agreement. */
	if (!spans_worlds(comm))
		plan(comm, binding);
	pthread_mutex_lock(&comms.lock);
	LIST_INSERT_HEAD(&comms.bindings, binding, link);
	pthread_mutex_unlock(&comms.lock);
	mpi.Comm_set_attr(comm, comms.keyval, binding);
	return binding;
}

static int open_subset(MPI_Comm comm, struct binding *binding)
{
	int err;

	/* The join's timeout is short, so it must not start before the last rank is here. */
	mpi.Barrier(comm);
	err = agree_on_outcome(comm, join_subset(comm, binding));
	if (err) {
		weir_comm_close(binding->weir);
		binding->weir = NULL;
	}
	return err;
}

static int fall_back(MPI_Comm comm, struct binding *binding, int err)
{
	int rank, size;

	mpi.Comm_rank(comm, &rank);
	mpi.Comm_size(comm, &size);
	if (comms.must_use_weir) {
		binding->open_at++;
		return fail(-err, "cannot open a communicator of %d ranks: %s", size, last_error());
	}
	/* The box may have room later, but a timeout would be paid for each new communicator. */
	if (err == -ETIMEDOUT)
		comms.unreachable = true;
	if (!atomic_exchange(&comms.warned, true) && !binding->warned && rank == 0)
		fprintf(stderr, "weir: warning: leaving a communicator of %d ranks to MPI: %s\n",
			size, last_error());
	return 0;
}

int comms_find(MPI_Comm comm, struct weir_comm **weir)
{
	struct binding *binding;
	int found, err = 0;

	if (comm == MPI_COMM_WORLD) {
		*weir = comms.world;
		return 0;
	}
	mpi.Comm_get_attr(comm, comms.keyval, &binding, &found);
	if (!found)
		binding = bind_new(comm);
	if (!binding)
		return fail(ENOMEM, "out of memory");
	if (++binding->calls == binding->open_at)
		err = open_subset(comm, binding);
	*weir = binding->weir;
	return err ? fall_back(comm, binding, err) : 0;
}
