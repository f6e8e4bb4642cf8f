// SPDX-License-Identifier: MIT
#include "mpi/call.h"

#include <stdio.h>
#include <stdlib.h>

#include "mpi/comms.h"
#include "mpi/errors.h"
#include "mpi/requests.h"
#include "mpi/settings.h"
#include "mpi/summary.h"

/* Of a complex number of doubles. */
#define WIDEST_ELEMENT 16

struct passing call_passing[COLLECTIVES][MODES];

static bool has_seen_init, uses_weir;
static struct wins world_wins;

void call_follow(const struct wins *wins)
{
	has_seen_init = true;
	uses_weir = wins;
	world_wins = wins ? *wins : (struct wins){ 0 };
	for (int collective = 0; collective < COLLECTIVES; collective++)
		for (int mode = 0; mode < MODES; mode++) {
			const size_t least =
				settings.summary || (wins && settings.takes_all) ?
					0 :
					wins_least_bytes(&world_wins, collective, mode);

			call_passing[collective][mode] =
				(struct passing){ least == SIZE_MAX,
						  (MPI_Count)(least / WIDEST_ELEMENT) };
		}
}

static void report_no_init(void)
{
	settings_read();
	fprintf(stderr,
		"weir: %s: the program makes collectives without MPI_Init, as with MPI's sessions\n",
		settings.must_use_weir ? "cannot start" :
					 "warning: leaving all collectives to MPI");
	if (settings.must_use_weir)
		exit(EXIT_FAILURE);
	call_follow(NULL);
}

/* A user who wants Weir to carry everything hears once of each function that it does not. */
static void say_why_not(const struct arguments *arguments, const char *reason)
{
	static atomic_bool said[COLLECTIVES][MODES];
	int rank, size;

	if (said[arguments->collective][arguments->mode] || !arguments->comm ||
	    arguments->comm == MPI_COMM_NULL)
		return;
	mpi.Comm_rank(arguments->comm, &rank);
	mpi.Comm_size(arguments->comm, &size);
	if (rank == 0 && size > 1 &&
	    !atomic_exchange(&said[arguments->collective][arguments->mode], true))
		fprintf(stderr, "weir: note: leaving a call of %s to MPI: %s\n",
			collective_name(arguments->collective, arguments->mode), reason);
}

/* Leaves the channel NULL if the call is MPI's. Most such calls are small, so this finds out soon.
 */
static int find_channel(const struct arguments *arguments, struct operation *operation,
			struct channel **channel)
{
	struct reduction what;
	const char *reason;
	int err = 0;

	if (!has_seen_init)
		report_no_init();
	if (!uses_weir)
		return 0;
	reason = operation_describe(arguments, &what);
	if (!settings.takes_all && (reason || !wins_call(&world_wins, arguments, &what)))
		return 0;
	*operation = (struct operation){ .arguments = *arguments, .what = what };
	reason = reason ?: operation_place(operation);
	if (!reason)
		err = comms_find(operation, channel, &reason);
	if (!err && !*channel && settings.takes_all)
		say_why_not(arguments, reason);
	return err;
}

bool call_carry(const struct arguments *arguments, MPI_Request *request, int *code)
{
	struct channel *channel = NULL;
	struct operation operation;
	/* MPI refuses a call with nowhere to put its request. */
	int err = request || arguments->mode == BLOCKING ?
			  find_channel(arguments, &operation, &channel) :
			  0;

	if (!err)
		summary_count(arguments, channel);
	if (!err && !channel)
		return false;
	if (!err && request)
		err = requests_begin(&operation, channel, request);
	else if (!err)
		err = channel_wait(channel) ?: operation_run(&operation, channel->weir);
	*code = err ? errors_raise(arguments->comm) : MPI_SUCCESS;
	return true;
}

int call_adopt(const struct arguments *arguments, MPI_Request *request)
{
	struct operation operation = { .arguments = *arguments };
	struct channel *channel = NULL;
	int err = find_channel(arguments, &operation, &channel);

	if (!err && (channel || settings.summary))
		err = requests_keep(&operation, channel, *request);
	channel_release(channel);
	if (!err)
		return MPI_SUCCESS;
	mpi.Request_free(request);
	return errors_raise(arguments->comm);
}
