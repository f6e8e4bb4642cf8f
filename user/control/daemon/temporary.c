// SPDX-License-Identifier: MIT
#include "control/daemon/temporary.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/mount.h>

#include "common/packet.h"
#include "common/ranks.h"
#include "control/attach/faults.h"
#include "control/datapath/listeners.h"
#include "control/datapath/programs.h"
#include "control/datapath/shared_filters.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/open.h"
#include "control/sys/control_socket.h"
#include "control/sys/iface.h"
#include "control/sys/lock.h"

#define NETNS "/proc/self/ns/net"

/* No path leads to this mount, so the pins are named from the working directory. */
static int enter_own_bpffs(void)
{
	scoped_fd context = fsopen("bpf", FSOPEN_CLOEXEC);
	scoped_fd root = context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) ?
				 -1 :
				 fsmount(context, FSMOUNT_CLOEXEC, 0);

	if (root < 0 && errno == EPERM)
		return fail(
			EPERM,
			"not permitted to make a BPF file system; run weir as root, outside any user namespace");
	return root < 0 || fchdir(root) ? fail_errno("cannot make a BPF file system") : 0;
}

static int make_state(struct state *state, const struct index_set *interfaces)
{
	unsigned int payload = WEIR_MIN_PAYLOAD;
	struct iface iface;
	int err = enter_own_bpffs() ?: state_open_in(state, TEMPORARY_DIR, STATE_CREATE);

	for (__u32 i = 0; i < interfaces->count && !err; i++) {
		err = iface_by_index(interfaces->at[i], &iface);
		payload = MAX(payload, packet_payload_for(AF_INET, iface.mtu));
	}
	err = err ?: programs_create_temporary_state(state, payload);
	for (__u32 i = 0; i < interfaces->count && !err; i++) {
		struct weir_port record = { .at_tc = true };

		err = iface_by_index(interfaces->at[i], &iface);
		memcpy(record.name, iface.name, sizeof(record.name));
		record.in_memory = iface_is_in_memory(&iface);
		err = err ?: map_set(state->ports, iface.index, &record);
	}
	return err;
}

/*
 * Boxes take turns, or one could remove a qdisc or a killed box's filter just as another takes it
 * over. They have no file in common but that of the network namespace itself.
 */
static int lock_and_sweep(int netns)
{
	if (netns < 0)
		return fail_errno("cannot open " NETNS);
	return lock_take(netns, LOCK_EX, NETNS) ?: shared_filters_sweep();
}

int temporary_sweep(void)
{
	scoped_fd netns = open(NETNS, O_RDONLY | O_CLOEXEC);

	return lock_and_sweep(netns);
}

static int choose_port(unsigned int *port)
{
	const struct weir_endpoint any = { addr_from_bytes(AF_INET, &in6addr_any), *port };
	scoped_fd trial = *port ? -1 : control_socket_open_merger(port);

	if (!any.port)
		return MIN(trial, 0);
	if (!listeners_has_socket(&any))
		return 0;
	return fail(
		EADDRINUSE,
		"UDP port %u is in use ('ss -ulpn' says by what), and the master's host must listen at the number of MASTER_PORT; give this launch another port",
		*port);
}

int temporary_open(struct temporary_box *box, const struct index_set *interfaces, unsigned int port)
{
	int err;

	*box = (struct temporary_box){ .port = port, .interfaces = *interfaces, .netns = -1 };
	state_init(&box->state, "");
	box->interfaces.at[box->interfaces.count++] = WEIR_LOOPBACK;
	err = make_state(&box->state, interfaces);
	if (err)
		return err;
	box->netns = open(NETNS, O_RDONLY | O_CLOEXEC);
	return lock_and_sweep(box->netns) ?: choose_port(&box->port);
}

int temporary_attach(struct temporary_box *box)
{
	struct state *state = &box->state;
	int err = 0;

	for (__u32 i = 0; i < box->interfaces.count && !err; i++) {
		const __u32 ifindex = box->interfaces.at[i];

		box->handles[i] = shared_filter_handle(state, ifindex, box->port);
		if (ifindex == WEIR_LOOPBACK)
			state->settings.loopback_filter = box->handles[i];
		err = shared_filter_add(state, ifindex, box->handles[i]);
	}
	flock(box->netns, LOCK_UN);
	return err ?: state_save_settings(state);
}

static void restore_devices(const struct state *state)
{
	struct weir_port record;
	struct iface iface;

	for_each_attached(ifindex, state)
		if (!map_get(state->ports, ifindex, &record) && record.faults &&
		    !iface_by_index(ifindex, &iface))
			faults_restore_device(&iface, record.faults);
}

void temporary_close(struct temporary_box *box)
{
	restore_devices(&box->state);
	/* The filters must go even if the lock cannot be had. */
	if (box->handles[0])
		lock_take(box->netns, LOCK_EX, NETNS);
	/* The port is free by now, so a new box may have taken over the handles. */
	for (__u32 i = 0; i < box->interfaces.count && box->handles[i]; i++)
		if (shared_filter_is_own(&box->state, box->interfaces.at[i], box->handles[i]))
			shared_filter_remove(&box->state, box->interfaces.at[i], box->handles[i]);
	close_fd(&box->netns);
	state_close(&box->state);
}

/* A program may name jobs in its code, which 'weir run' cannot know. The first key may make those.
 */
static int allow_other_jobs(const struct state *state, const struct key *key)
{
	const struct weir_tenant tenant = { .name = WEIR_RUN_JOB,
					    .max_ranks = WEIR_MAX_SIZE,
					    .lease_ms = JOB_DEFAULT_LEASE_MS,
					    .jobs = WEIR_MAX_JOBS,
					    .slots = WEIR_MAX_SLOTS,
					    .expire_ms = JOB_DEFAULT_LEASE_MS };
	int index = tenant_add(state, &tenant, key);

	return index == -EEXIST ? 0 : MIN(index, 0);
}

int temporary_add_job(const struct temporary_box *box, const char *name, const struct key *key)
{
	struct weir_job job = { .max_ranks = WEIR_MAX_SIZE,
				.slots = JOB_DEFAULT_SLOTS,
				.lease_ms = JOB_DEFAULT_LEASE_MS };
	int index = job_find(&box->state, name), err;
	struct key known;

	snprintf(job.name, sizeof(job.name), "%s", name);
	if (index == -ENOENT) {
		index = job_add(&box->state, &job, key);
		return index < 0 ? index : allow_other_jobs(&box->state, key);
	}
	err = MIN(index, 0) ?: map_get(box->state.job_keys, index, known.digest);
	if (err || !sodium_memcmp(known.digest, key->digest, sizeof(known.digest)))
		return err;
	return fail(
		EACCES,
		"another 'weir run' on this host has the same master and job, but another key; give all ranks of a launch one key, and each launch its own MASTER_PORT");
}

bool temporary_is_needed(const struct temporary_box *box)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct run run;

	if (jobs_read(&box->state, jobs))
		return false;
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++)
		if (jobs[i].state == WEIR_JOB_RUNNING && !run_load(&run, &box->state, i) &&
		    (run_live_seats(&run) & ~run.job.local_seats))
			return true;
	return false;
}
