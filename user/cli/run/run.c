// SPDX-License-Identifier: MIT
/* weir run */
#include "cli/run/run.h"

#include "cli/base/command.h"
#include "control/daemon/temporary.h"
#include "control/datapath/route.h"
#include "control/sys/privileges.h"
#include "lib/internal.h"

/* A host with no box refuses at once, so only a busy box or a host that is down takes this long. */
#define TELL_NS (500 * NS_PER_MS)

static int check_privileges(void)
{
	if (privileges_may_attach())
		return 0;
	return fail(
		EPERM,
		"summing on several hosts takes root on each: use 'sudo weir run', or in a container CAP_SYS_ADMIN and CAP_NET_ADMIN. Where an administrator runs 'weir serve' on each host, leave out 'weir run'");
}

/*
 * Tells the first box whether this host has a box. If not, the other hosts' ranks fail and do not
 * wait for this one's, so it keeps trying for a master that starts a moment later. If so, that
 * takes back what an earlier try has said.
 */
static void tell_master(const struct place *place, const struct options *options, bool has_box)
{
	const uint64_t deadline = now_ns() + (has_box ? 0 : FIRST_BOX_SEARCH_NS);
	const __u8 traits = has_box ? 0 : WEIR_TRAIT_NO_BOX;

	while (inquiry_tell(&place->master, options, traits, TELL_NS).answer <=
		       WEIR_ANSWER_CHALLENGE &&
	       now_ns() < deadline)
		sleep_ms(WEIR_JOIN_INTERVAL_MS);
}

/* Returns the connection to this host's box. */
static int join_box(const struct invoker *invoker, struct place *place, unsigned int *port)
{
	const char *job = invoker_variable(invoker, "WEIR_JOB");
	struct options options = { 0 };
	struct weir_addr source;
	char why[ERROR_LEN];
	int box = check_privileges() ?: invoker_read_key(invoker, &options.key);

	box = box ?: place_find(place);
	box = box ?: host_box_join(place, invoker->uid, job, &options.key, port);
	memcpy(why, last_error(), sizeof(why));
	snprintf(options.job, sizeof(options.job), "%s", job);
	if (!endpoint_find_source(&place->master, &source) &&
	    !route_is_local(&place->master.addr) && !auth_init())
		tell_master(place, &options, box >= 0);
	return box < 0 ? fail(-box, "%s", why) : box;
}

/* Does that, and tells the command where the boxes are. */
static int start_box(struct invoker *invoker, const char *const *command)
{
	struct weir_endpoint own;
	struct place place;
	unsigned int port;
	int err = launcher_find_master(invoker, command, &place);
	scoped_fd box = err ?: join_box(invoker, &place, &port);

	if (box < 0)
		return box;
	own = (struct weir_endpoint){ place.addr, port };
	err = invoker_set(invoker, "WEIR_HOST_BOX", endpoint_text(&own).text);
	err = err   ?:
		      invoker_set(invoker, "WEIR_FIRST_BOX",
				  endpoint_text(place.has_master ? &own : &place.master).text);
	return err ?: take_fd(&box);
}

/* Returns only if the command could not be started. */
static int run_beside(int box, const struct invoker *invoker, const char *const *command)
{
	struct child child;
	int err = child_start(&child, invoker, command);
	bool ended;

	if (err)
		return err;
	do
		ended = child_wait(&child, box);
	while (!ended && host_box_hear(box));
	if (ended) {
		host_box_leave(box, !child.status, child.signals);
	} else {
		fprintf(stderr,
			"weir: the process weir-box was killed; no rank can join this host any more, and on a kernel with tcx (Linux 6.6) the running calls fail\n");
		child_wait(&child, -1);
		temporary_sweep();
	}
	child_exit_alike(&child);
}

static int run_as(struct invoker *invoker, const char *const *command)
{
	const enum host_count hosts = launcher_count_hosts(invoker, command);
	scoped_fd box = -1;

	if (!invoker_variable(invoker, "WEIR_JOB") &&
	    invoker_set(invoker, "WEIR_JOB", WEIR_RUN_JOB))
		return -ENOMEM;
	if (hosts != HOSTS_ONE)
		box = start_box(invoker, command);
	if (box >= 0)
		return run_beside(box, invoker, command);
	if (hosts == HOSTS_ONE || hosts == HOSTS_LIKELY_ONE)
		child_exec(invoker, command);
	return box;
}

static int run(const struct args *args, json_object *result)
{
	struct invoker invoker;
	int err = invoker_find(&invoker) ?: run_as(&invoker, args->words);

	(void)result;
	invoker_free(&invoker);
	return err;
}

const struct command run_commands[] = {
	{
		.name = "run",
		.usage = "[--] COMMAND...",
		.summary = "Run a launcher or a rank, while this host sums a share of every call",
		.details =
			"Start it as root on each host, with the same WEIR_KEY or WEIR_KEY_FILE. It finds the\n"
			"master in torchrun's options, in MASTER_ADDR and MASTER_PORT, or from Slurm, and\n"
			"makes this host a box on the interface that leads there. Under sudo the command runs\n"
			"as the invoking user, with that user's environment. Signals and the exit status are\n"
			"passed on. The box stays until the other hosts' ranks have closed, and leaves nothing\n"
			"behind. If all ranks are on one host, it only runs the command, and needs no root.",
		.words = { 1, INT_MAX },
		.wraps = true,
		.run = run,
	},
	{ 0 },
};
