// SPDX-License-Identifier: MIT
#include "control/migrate/migrate.h"

#include <stdio.h>

#include "control/attach/upgrade.h"
#include "control/datapath/egress.h"
#include "control/datapath/offload.h"
#include "control/datapath/programs.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/migrate/stored.h"
#include "control/open.h"
#include "control/repair.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/state/folders.h"
#include "control/state/map.h"
#include "control/sys/privileges.h"
#include "weir.skel.h"

/* Until the exchange, nothing here may touch what serves: interfaces, filters, sockets or NICs. */

/* So an offloaded port passes for an ordinary one at first, and no service is written to its NIC.
 */
static int copy_ports(const struct state *to, const struct state *from, bool with_offload)
{
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(from, indexes), err = 0;
	struct weir_port port;

	for (int i = 0; i < count && !err; i++) {
		err = map_get(from->ports, indexes[i], &port);
		if (!with_offload)
			port.offload_prog_id = 0;
		if (!err && port.offload_prog_id)
			err = offload_share_maps(to, from, indexes[i]);
		err = err ?: map_set(to->ports, indexes[i], &port);
	}
	return err;
}

/* owner and heir are as in a job's field tenant: in the old state, and in the new. */
static int copy_jobs(const struct state *to, const struct state *from, __u32 owner, __u32 heir)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(from, jobs);
	struct key key;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && err >= 0; i++) {
		struct weir_job wanted = { .tenant = heir };

		if (jobs[i].state == WEIR_JOB_UNUSED || jobs[i].subset || jobs[i].tenant != owner)
			continue;
		memcpy(&wanted, &jobs[i], offsetof(struct weir_job, owner));
		err = map_get(from->job_keys, i, key.digest) ?: job_add(to, &wanted, &key);
	}
	return MIN(err, 0);
}

static int copy_tenants(const struct state *to, const struct state *from)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	int err = tenants_read(from, tenants);
	struct key key;

	for (__u32 i = 0; i < WEIR_MAX_TENANTS && !err; i++) {
		int index;

		if (!tenants[i].name[0])
			continue;
		index = map_get(from->tenant_key, i, key.digest) ?:
								   tenant_add(to, &tenants[i], &key);
		err = index < 0 ? index : copy_jobs(to, from, i + 1, index + 1);
	}
	return err;
}

/* Queues keep their indexes, so the plan holds as it is, with all that was learned. */
static int copy_service(const struct state *to, struct service *old)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };
	struct service service;
	int err;

	/* Its address may be elsewhere just now, which is no reason to lose it. */
	old->config.address_absent = true;
	err = service_add(&service, to, &old->config);
	for_each_queue(i, old) {
		struct weir_queue queue = old->queues[i];

		if (err)
			break;
		queue.service = service.index;
		chosen[i] = true;
		err = queue_prepare(&service, i, &queue);
	}
	service.plan = old->plan;
	err = err ?: queues_save(&service, chosen);
	return err ?: service_publish(&service);
}

static int copy_services(const struct state *to, const struct state *from)
{
	struct service old;
	int err = 0;

	for (__u32 i = 0; i < WEIR_MAX_SERVICES && !err; i++) {
		err = service_load(&old, from, i);
		if (!err && old.config.protocol)
			err = copy_service(to, &old);
	}
	return err;
}

static int copy_settings(struct state *to, const struct state *from)
{
	to->settings.relay = from->settings.relay;
	to->settings.watch = from->settings.watch;
	to->settings.draining = from->settings.draining;
	to->settings.unsettled = 0;
	return map_set(to->config, 0, &to->settings);
}

/* The list of reserved ports is left as it is, so the new state owns what the old one did. */
static int copy_reserved(const struct state *to, const struct state *from)
{
	struct weir_reserved record;

	if (from->reserved < 0)
		return 0;
	return map_get(from->reserved, 0, &record) ?: map_set(to->reserved, 0, &record);
}

static int try_programs(const struct state *state)
{
	struct weir_bpf *object = programs_load_beside(state);
	int err = object ? 0 : -EIO;

	weir_bpf__destroy(object);
	return err;
}

static int build_aside(const struct state *old)
{
	const struct pin_path path = state_path(old, ASIDE, NULL);
	scoped_state new;
	int err = state_open_in(&new, path.text, STATE_CREATE);

	new.aside = true;
	err = err ?: programs_create_state(&new);
	err = err ?: try_programs(&new);
	err = err ?: copy_ports(&new, old, false);
	err = err ?: egress_sync(&new);
	err = err ?: copy_jobs(&new, old, 0, 0);
	err = err ?: copy_tenants(&new, old);
	err = err ?: copy_services(&new, old);
	err = err ?: copy_ports(&new, old, true);
	err = err ?: copy_reserved(&new, old);
	return err ?: copy_settings(&new, old);
}

static int exchange(struct state *state)
{
	int err = folders_remove_aside(state) ?: build_aside(state);
	char why[ERROR_LEN];

	err = err ?: folders_exchange(state);
	if (!err)
		return 0;
	memcpy(why, last_error(), sizeof(why));
	folders_remove_aside(state);
	return fail(-err, "cannot upgrade the state in %s, which stays as it was: %s", state->dir,
		    why);
}

/* The repair sees to all that follows from the records, and to what the old state had unsettled. */
static int finish(struct state *state)
{
	int err = folders_finish_exchange(state) ?: state_reopen(state);

	err = err ?: state_check_namespace(state);
	err = err ?: state_unsettle(state, WEIR_UNSETTLED_MAPS | WEIR_UNSETTLED_PORTS);
	err = err ?: upgrade_take_over(state);
	err = err ?: repair_all(state);
	err = err ?: folders_remove_aside(state);
	if (err)
		return fail(
			-err,
			"the state in %s is upgraded, but may not be in force; attach again once this is mended: %s",
			state->dir, last_error());
	state->former_config_id = 0;
	return 0;
}

static int check_old_state(const struct state *state)
{
	if (state->former_config_id)
		return fail(
			EPROTO,
			"the upgrade of the state in %s to layout version %u was cut short; finish it with the weir that began it",
			state->dir, state->settings.layout_version);
	/* It would go on with the old maps, and answer workers for jobs that are no longer there.
	 */
	if (state_has_controller(state))
		return fail(
			EBUSY,
			"cannot upgrade the state in %s while an older 'weir serve' runs; stop that first, which services do not notice",
			state->dir);
	return state_check_namespace(state);
}

int migrate(struct state *state, const struct logger *notes)
{
	const unsigned int version = state->settings.layout_version;
	int err = privileges_check_attach() ?: auth_init();

	if (!err && version != WEIR_LAYOUT_VERSION) {
		err = stored_open(state);
		/* It was being made or removed, so there is nothing to keep. */
		if (!err && (state->settings.unsettled & WEIR_UNSETTLED_STATE))
			return interfaces_detach_all(state);
		err = err ?: check_old_state(state);
		err = err ?: exchange(state);
	}
	err = err ?: finish(state);
	if (!err)
		logger_say(
			notes,
			"the state had an older layout, and has been upgraded; jobs that were running have ended");
	return err;
}

int migrate_open_for_removal(struct state *state)
{
	int err = privileges_check_attach() ?: stored_open(state);

	/* What has lost a pin can still be taken apart. */
	return err == -ENOENT ? 0 : err;
}
