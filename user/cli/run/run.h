/* SPDX-License-Identifier: MIT */
/*
 * 'weir run', which makes its host a box for as long as a command runs. run.c takes these steps:
 *
 *   invoker   finds the user behind sudo, and that user's environment and key
 *   launcher  finds the master, and whether there are other hosts, from the command and variables
 *   place     picks the interfaces and the address by which other hosts reach this one
 *   host_box  starts the process that is the box, or joins the one that this launch has here
 *   child     runs the command, passes on signals, and ends as the command did
 */
#pragma once

#include <signal.h>

#include "common/auth.h"
#include "control/state/map.h"
#include "control/sys/iface.h"
#include "control/sys/sys.h"

struct invoker {
	bool is_other; /* this process is root, and the user is not */
	uid_t uid;
	gid_t gid;
	char **environment; /* the command's, which ends with NULL */
	size_t variables;
};

int invoker_find(struct invoker *invoker);
void invoker_free(struct invoker *invoker);
/* NULL if it is unset or empty. */
const char *invoker_variable(const struct invoker *invoker, const char *name);
int invoker_set(struct invoker *invoker, const char *name, const char *value);
int invoker_read_key(const struct invoker *invoker, struct key *key);
/* Gives up root for good. */
int invoker_become(const struct invoker *invoker);

enum host_count {
	HOSTS_ONE,
	HOSTS_LIKELY_ONE,
	HOSTS_UNKNOWN,
	HOSTS_SEVERAL,
};

enum host_count launcher_count_hosts(const struct invoker *invoker, const char *const *command);

struct place {
	struct weir_endpoint master;
	struct addresses master_addresses; /* all that its name has; other hosts may pick any */
	bool has_master;
	struct weir_addr addr;
	struct index_set interfaces;
};

/*
 * Fills in the master and its addresses. If only Slurm names it, this sets MASTER_ADDR and
 * MASTER_PORT for the command.
 */
int launcher_find_master(struct invoker *invoker, const char *const *command, struct place *place);
/* Fills in the rest from those. */
int place_find(struct place *place);

/*
 * Returns a connection to the box, which serves that job until all such connections have ended, and
 * gives the box's port. Only processes that agree on the user and the master share a box.
 */
int host_box_join(const struct place *place, uid_t user, const char *job, const struct key *key,
		  unsigned int *port);
/* Prints what the box has sent on a readable connection. Returns false if the box is gone. */
bool host_box_hear(int connection);
/*
 * The last to leave waits until the box is gone. After a success the box stays for as long as other
 * hosts need it, and after a failure for a few seconds at most. A signal on signals cuts that
 * short.
 */
void host_box_leave(int connection, bool succeeded, int signals);

struct child {
	pid_t pid;
	int signals; /* a signalfd for those that are passed on, and for SIGCHLD */
	int status;  /* as wait() gives it */
};

int child_start(struct child *child, const struct invoker *invoker, const char *const *command);
/* Passes on signals. Returns true once the child has ended, or false if watched is readable. */
bool child_wait(struct child *child, int watched);
/* Takes one signal from a child's signalfd, and says whether it was one that asks for an end. */
bool child_take_ending_signal(int signals);
/* Makes this process the command. */
_Noreturn void child_exec(const struct invoker *invoker, const char *const *command);
_Noreturn void child_exit_alike(const struct child *child);
