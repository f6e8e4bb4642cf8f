// SPDX-License-Identifier: MIT
#include "mpi/comms.h"

#include <stdio.h>

#include "common/util.h"
#include "mpi/agree.h"
#include "mpi/choices.h"
#include "mpi/settings.h"

/*
 * Opening costs as much as a hundred small calls, or a few megabytes. So a communicator is opened
 * only once MPI has carried this much that Weir would have won, by which time that is a few
 * percent. The rule counts and does not time, so that every run changes over at the same call.
 */
#define WORTHWHILE_BYTES (256ULL << 20)
#define BYTES_PER_CALL	 (64ULL << 10)

/* Once so many persistent operations were freed before so many starts, MPI keeps later ones. */
#define SHORT_LIVES	  2
#define WORTHWHILE_STARTS 100

/* A rank may come to a non-blocking call long after the others, who are joining meanwhile. */
#define LATE_JOIN_MS (30 * 60 * 1000U)

/* An attribute of a communicator. */
struct binding {
	struct channel *channel; /* NULL until it is opened */
	const char *reason;	 /* why it never will be */
	struct wins wins;
	uint64_t bytes; /* toward WORTHWHILE_BYTES */
	/* The same on all its ranks and for no other communicator, or 0 if they have agreed on
	 * none. */
	uint64_t name;
	uint64_t duplicates;
};

static struct {
	struct binding world;
	uint64_t setup;
	int size, keyval;
	atomic_uint names, short_lives;
	atomic_bool warned, unreachable;
} comms;

static struct binding *new_binding(uint64_t name)
{
	struct binding *binding = malloc(sizeof(*binding));

	if (binding)
		*binding = (struct binding){ .wins = comms.world.wins, .name = name };
	return binding;
}

/* Ranks duplicate a communicator in the same order, so they can name the copy without a message. */
static int bind_copy(MPI_Comm comm, int keyval, void *unused, void *value, void *copy, int *is_set)
{
	struct binding *binding = value;

	(void)comm, (void)keyval, (void)unused;
	*is_set = binding->name != 0;
	if (!*is_set)
		return MPI_SUCCESS;
	binding->duplicates++;
	*(void **)copy = new_binding(
		choices_mix(binding->name, &binding->duplicates, sizeof(binding->duplicates)) | 1);
	return *(void **)copy ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int unbind(MPI_Comm comm, int keyval, void *value, void *unused)
{
	struct binding *binding = value;

	(void)keyval, (void)unused;
	if (binding == &comms.world)
		return MPI_SUCCESS;
	channels_forget(comm);
	channel_release(binding->channel);
	free(binding);
	return MPI_SUCCESS;
}

void comms_start(struct channel *world, uint64_t setup, const struct wins *wins)
{
	comms.world =
		(struct binding){ .channel = world, .wins = *wins, .name = settings.must_use_weir };
	comms.setup = choices_mix(setup, wins, sizeof(*wins));
	comms.size = world->opts.size;
	mpi.Comm_create_keyval(bind_copy, unbind, &comms.keyval, NULL);
	if (comms.world.name)
		mpi.Comm_set_attr(MPI_COMM_WORLD, comms.keyval, &comms.world);
}

void comms_stop(void)
{
	if (comms.world.channel)
		mpi.Comm_free_keyval(&comms.keyval);
	comms.world.channel = NULL;
}

/*
 * The numbers of comm's ranks in MPI_COMM_WORLD, for the caller to free. -EXDEV if some are from
 * another world, which all of its ranks then find.
 */
static int list_ranks(MPI_Comm comm, int size, int **ranks)
{
	MPI_Group group, world;
	int *own;

	*ranks = calloc(size, 2 * sizeof(**ranks));
	if (!*ranks)
		return fail(ENOMEM, "out of memory");
	own = *ranks + size;
	for (int i = 0; i < size; i++)
		own[i] = i;
	mpi.Comm_group(comm, &group);
	mpi.Comm_group(MPI_COMM_WORLD, &world);
	mpi.Group_translate_ranks(group, size, own, world, *ranks);
	mpi.Group_free(&group);
	mpi.Group_free(&world);
	for (int i = 0; i < size; i++)
		if ((*ranks)[i] == MPI_UNDEFINED)
			return -EXDEV;
	return 0;
}

enum vote {
	NAME,
	WARNED,
	UNREACHABLE,
	WASTEFUL,
	VOTES
};

/* The ranks have used different communicators before, so they agree before any of them acts. */
static void vote(MPI_Comm comm, int64_t *votes)
{
	const struct weir_comm *world = comms.world.channel->weir;

	/* No rank proposes a name twice, or one of another's. */
	votes[NAME] = (int64_t)++comms.names * weir_comm_size(world) + weir_comm_rank(world);
	votes[WARNED] = comms.warned;
	votes[UNREACHABLE] = comms.unreachable;
	votes[WASTEFUL] = comms.short_lives >= SHORT_LIVES;
	agree_on_largest(comm, votes, VOTES);
}

static struct binding *binding_of(MPI_Comm comm)
{
	struct binding *binding;
	int found;

	if (comm == MPI_COMM_WORLD)
		return &comms.world;
	mpi.Comm_get_attr(comm, comms.keyval, &binding, &found);
	if (!found && (binding = new_binding(0)))
		mpi.Comm_set_attr(comm, comms.keyval, binding);
	return binding;
}

void comms_name(MPI_Comm comm)
{
	struct binding *binding;
	int64_t votes[VOTES];
	int *ranks, size, is_inter;

	if (!comms.world.name || !comms.world.channel || comm == MPI_COMM_NULL)
		return;
	mpi.Comm_test_inter(comm, &is_inter);
	mpi.Comm_size(comm, &size);
	if (is_inter)
		return;
	if (list_ranks(comm, size, &ranks) != -EXDEV) {
		vote(comm, votes);
		if ((binding = binding_of(comm)))
			binding->name = votes[NAME];
	}
	free(ranks);
}

void comms_count_life(uint64_t starts)
{
	comms.short_lives += starts < WORTHWHILE_STARTS;
}

/* Takes over the list of ranks. */
static int begin_opening(const struct operation *operation, int *ranks, uint64_t name,
			 unsigned int timeout_ms, struct channel **channel)
{
	const struct weir_comm_opts opts = { .size = operation->size,
					     .join_timeout_ms = timeout_ms };

	return channel_open(channel, operation->arguments.comm, &opts, comms.world.channel->weir,
			    ranks, name);
}

/* Fewer ranks than the world's may fare worse with Weir, so they have a trial of their own. */
static int choose(struct channel *channel, struct wins *wins)
{
	const int size = channel->opts.size;

	if (settings.takes_all || size == comms.size)
		return 0;
	return choices_find(channel, choices_mix(comms.setup, channel->ranks, size * sizeof(int)),
			    false, &comms.world.wins, wins);
}

static int fall_back(const struct operation *operation, bool was_warned, int err)
{
	if (settings.must_use_weir)
		return fail(-err, "cannot open a communicator of %d ranks: %s", operation->size,
			    last_error());
	/* The box may have room later, but a timeout would be paid for each new communicator. */
	if (err == -ETIMEDOUT)
		comms.unreachable = true;
	if (!atomic_exchange(&comms.warned, true) && !was_warned && operation->rank == 0)
		fprintf(stderr, "weir: warning: leaving a communicator of %d ranks to MPI: %s\n",
			operation->size, last_error());
	return 0;
}

/* In a call that may wait for all ranks. The vote brings them together, so the join can be short.
 */
static int open_together(const struct operation *operation, int *ranks, struct wins *wins,
			 struct channel **channel)
{
	const bool is_persistent = operation->arguments.mode == PERSISTENT;
	MPI_Comm comm = operation->arguments.comm;
	int64_t votes[VOTES];
	int err;

	vote(comm, votes);
	if ((votes[UNREACHABLE] && !settings.must_use_weir) ||
	    (votes[WASTEFUL] && is_persistent && !settings.takes_all)) {
		free(ranks);
		return 0;
	}
	err = begin_opening(operation, ranks, votes[NAME], settings.join_timeout_ms, channel);
	err = agree_on_outcome(comm, err ?: channel_wait(*channel)) ?: choose(*channel, wins);
	if (!err)
		return 0;
	channel_release(*channel);
	*channel = NULL;
	return fall_back(operation, votes[WARNED], err);
}

/*
 * A non-blocking call may not wait to learn whether all ranks have joined. So it opens a channel
 * only if there is no falling back, which is when communicators have names.
 */
static int open_for(const struct operation *operation, struct binding *binding,
		    struct channel **channel)
{
	const enum mode mode = operation->arguments.mode;
	int *ranks, err;

	if (mode == NON_BLOCKING && !binding->name)
		return 0;
	err = list_ranks(operation->arguments.comm, operation->size, &ranks);
	if (err) {
		free(ranks);
		/* Ranks of another world may not have this library, so there can be no agreement.
		 */
		if (err == -EXDEV)
			binding->reason = "its communicator spans several MPI_COMM_WORLDs";
		return err == -EXDEV ? 0 : err;
	}
	if (mode == NON_BLOCKING)
		return begin_opening(operation, ranks, binding->name,
				     MIN(settings.timeout_ms, LATE_JOIN_MS), channel);
	err = open_together(operation, ranks, &binding->wins, channel);
	if (!err && !*channel && mode == BLOCKING)
		binding->reason = "its communicator could not be opened";
	return err;
}

static bool is_worth_carrying(const struct binding *binding, const struct operation *operation)
{
	return settings.takes_all ||
	       wins_call(&binding->wins, &operation->arguments, &operation->what);
}

int comms_find(const struct operation *operation, struct channel **channel, const char **reason)
{
	/* Ranks may start persistent operations in different orders, so no two can share a channel.
	 */
	const bool is_persistent = operation->arguments.mode == PERSISTENT;
	struct binding *binding = binding_of(operation->arguments.comm);
	struct channel *own = NULL, **found;
	int err = 0;

	if (!binding)
		return fail(ENOMEM, "out of memory");
	found = is_persistent ? &own : &binding->channel;
	if (!*found && !binding->reason && is_worth_carrying(binding, operation)) {
		/* A smaller communicator must first have earned its trial. */
		const bool has_choices = binding->channel || operation->size == comms.size;

		if (settings.takes_all ||
		    (is_persistent ? has_choices : binding->bytes >= WORTHWHILE_BYTES))
			err = open_for(operation, binding, found);
		binding->bytes += BYTES_PER_CALL + operation->what.count * operation->what.width;
	}
	if (is_worth_carrying(binding, operation))
		*channel = *found;
	else
		channel_release(own);
	*reason = binding->reason ?: "its communicator is not open";
	return err;
}
