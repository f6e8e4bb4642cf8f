// SPDX-License-Identifier: MIT
#include "control/migrate/migrate.h"

#include "control/attach/upgrade.h"
#include "control/datapath/egress.h"
#include "control/datapath/offload.h"
#include "control/datapath/programs.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/migrate/stored.h"
#include "control/open.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/sys/privileges.h"

/* Layout 1 did not store whether a mode was forced. It may have been, so it is kept as if so. */
static enum weir_mode mode_in_use(const struct state *state, __u32 ifindex)
{
	struct hook hook;

	hook_inspect(state, ifindex, &hook);
	return hook.mode;
}

/*
 * Until the exchange, nothing here may touch what serves: interfaces, filters, sockets or NICs. So
 * an offloaded interface is first copied as an ordinary one, lest services be written to its NIC.
 */
static int copy_interfaces(const struct state *to, const struct state *from, bool with_offload)
{
	struct weir_port record;
	int err = 0;

	for_each_attached(ifindex, from) {
		err = err ?: map_get(from->ports, ifindex, &record);
		if (from->settings.layout_version == 1)
			record.forced_mode = mode_in_use(from, ifindex);
		if (!with_offload)
			record.offload_prog_id = 0;
		if (!err && record.offload_prog_id)
			err = offload_share_maps(to, from, ifindex);
		err = err ?: map_set(to->ports, ifindex, &record);
	}
	return err;
}

/* Copies one tenant's jobs. A tenant is given as its index plus 1, and 0 stands for none. */
static int copy_jobs(const struct state *to, const struct state *from, __u32 old_tenant,
		     __u32 new_tenant)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(from, jobs);
	struct key key;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && err >= 0; i++) {
		struct weir_job wanted = { .tenant = new_tenant };

		if (jobs[i].state == WEIR_JOB_UNUSED || jobs[i].subset ||
		    jobs[i].tenant != old_tenant)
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
		err = map_get(from->tenant_key, i, key.digest);
		index = err ?: tenant_add(to, &tenants[i], &key);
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

static int copy_settings(struct state *to, const struct state *from)
{
	to->settings.relay = from->settings.relay;
	to->settings.watch = from->settings.watch;
	to->settings.draining = from->settings.draining;
	to->settings.loopback_filter = from->settings.loopback_filter;
	to->settings.unsettled = 0;
	return state_save_settings(to);
}

/* The list of reserved ports is left as it is, so the new state owns what the old one did. */
static int copy_reserved(const struct state *to, const struct state *from)
{
	struct weir_reserved record;

	if (from->reserved < 0)
		return 0;
	return map_get(from->reserved, 0, &record) ?: map_set(to->reserved, 0, &record);
}

static int build_aside(const struct state *old)
{
	const struct pin_path path = state_path(old, ASIDE, NULL);
	struct service service;
	scoped_state new;
	int err = state_open_in(&new, path.text, STATE_CREATE);

	new.aside = true;
	err = err ?: programs_create_state(&new);
	/* A kernel that refuses a program must do so before the exchange. */
	err = err ?: upgrade_try(&new, old);
	err = err ?: copy_interfaces(&new, old, false);
	err = err ?: egress_sync(&new);
	err = err ?: copy_jobs(&new, old, 0, 0);
	err = err ?: copy_tenants(&new, old);
	for_each_service(&service, old, err)
		err = copy_service(&new, &service);
	err = err ?: copy_interfaces(&new, old, true);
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

/* The repair brings the datapath in step with the new records, as it would after a kill. */
static int finish(struct state *state)
{
	int err = folders_finish_exchange(state) ?: state_reopen(state);

	err = err ?: state_check_namespace(state);
	err = err ?: state_unsettle(state, WEIR_UNSETTLED_MAPS | WEIR_UNSETTLED_PORTS);
	err = err ?: upgrade_take_over(state);
	err = err ?: state_repair(state);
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
	/* It would keep the old maps, and admit workers to jobs that are no longer in force. */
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

	/* A state that has lost a pin can still be removed. */
	return err == -ENOENT ? 0 : err;
}
