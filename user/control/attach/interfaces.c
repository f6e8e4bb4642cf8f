// SPDX-License-Identifier: MIT
#include "control/attach/interfaces.h"

#include "control/attach/faults.h"
#include "control/attach/upgrade.h"
#include "control/datapath/dispatchers.h"
#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/locals.h"
#include "control/datapath/offload.h"
#include "control/datapath/programs.h"
#include "control/datapath/reserved.h"
#include "control/state/folders.h"
#include "control/state/records.h"
#include "control/sys/netns.h"
#include "control/sys/privileges.h"

int interfaces_list(const struct state *state, struct interface_status *statuses)
{
	bool visible = !state_check_namespace(state);
	int count = 0, err = 0;

	for_each_attached(ifindex, state) {
		struct interface_status *status = &statuses[count++];

		*status = (struct interface_status){ 0 };
		err = err ?: map_get(state->ports, ifindex, &status->record);
		if (!err && visible && !iface_by_index(ifindex, &status->iface))
			hook_inspect(state, ifindex, &status->hook);
	}
	return err ?: count;
}

static int detach_one(const struct state *state, __u32 ifindex)
{
	/* If the records are lost, a qdisc that only Weir's filters were in is taken for ours. */
	struct weir_port record = { .owns_qdisc = state->ports < 0 };
	struct iface iface;
	int err;

	map_get(state->ports, ifindex, &record);
	if (!state_check_namespace(state) && !iface_by_index(ifindex, &iface)) {
		err = faults_restore_device(&iface, record.faults) ?: hook_detach(state, ifindex);
		if (err)
			return fail(-err, "cannot detach from %s: %s", iface.name, last_error());
		filters_remove(state, ifindex, &record);
	}
	filters_forget(state, ifindex);
	dispatchers_forget(state, ifindex, 0);
	offload_forget(state, ifindex);
	return state->ports < 0 ? 0 : map_unset(state->ports, ifindex);
}

/*
 * Writes all the records in one system call, with which an attach or a detach takes effect. An
 * attach gives its plans, in the order of the set, and a detach gives none.
 */
static int commit(const struct state *state, const struct index_set *set,
		  const struct mode_plan *plans)
{
	struct weir_port records[WEIR_MAX_PORTS];
	int err = 0;

	for (__u32 i = 0; i < set->count && !err; i++) {
		err = map_get(state->ports, set->at[i], &records[i]);
		records[i].provisional = !plans;
		if (plans)
			records[i].forced_mode = plans[i].forced;
	}
	return err ?: map_set_many(state->ports, set->at, records, set->count);
}

/* Forgets the interfaces that no longer exist, and brings the datapath in step with the rest. */
static int sync_datapath(struct state *state)
{
	struct iface iface;
	int err = 0;

	for_each_attached(ifindex, state)
		if (!err && iface_by_index(ifindex, &iface) == -ENODEV)
			err = detach_one(state, ifindex);
	err = err ?: egress_sync(state);
	err = err ?: filters_sync(state);
	return err ?: offload_sync(state);
}

static int remove_provisional(struct state *state)
{
	struct weir_port record;
	int err = 0;

	for_each_attached(ifindex, state)
		if (!err && !map_get(state->ports, ifindex, &record) && record.provisional)
			err = detach_one(state, ifindex);
	return err ?: sync_datapath(state);
}

int interfaces_repair(struct state *state)
{
	int err = remove_provisional(state);

	programs_sweep(state);
	for_each_attached(ifindex, state)
		hook_repair(state, ifindex);
	return err ?: modes_sync(state, NULL);
}

static int too_many(void)
{
	return fail(E2BIG, "Weir takes at most %d interfaces", WEIR_MAX_PORTS);
}

/* The record comes before any program, so that whatever a killed attach leaves is found. */
static int prepare(const struct state *state, struct mode_plan *plan, const enum weir_mode *mode,
		   bool serves)
{
	const struct iface *iface = &plan->iface;
	struct weir_port record = { 0 };
	int err;

	map_get(state->ports, iface->index, &record);
	plan->forced = mode ? *mode : record.forced_mode;
	/* An attach gives every path another try, unless it is known beforehand to fail. */
	plan->had_hidden = record.faults & WEIR_FAULT_HIDDEN;
	plan->faults = faults_will_hide(iface) ? WEIR_FAULT_HIDDEN : 0;
	err = serves ? modes_check_serving(iface->name, plan->forced) : 0;
	if (err)
		return err;
	err = modes_plan(state, plan, serves || services_exist(state));
	err = err ?: faults_restore_device(iface, record.faults);
	if (err)
		return modes_fail_on(plan, err);
	memcpy(record.name, iface->name, sizeof(record.name));
	record.faults &= ~WEIR_FAULT_MISCUT;
	if (!plan->hook.mode) {
		record.provisional = true;
		record.at_tc = false;
		record.passes = WEIR_PASS_NONE;
		record.offload_prog_id = 0;
	}
	err = map_set(state->ports, iface->index, &record);
	return modes_fail_on(plan, err == -E2BIG ? too_many() : err);
}

int interfaces_find_attachable(const char *name, struct iface *iface)
{
	struct iface master;
	int err = iface_by_name(name, iface);

	if (err)
		return err;
	if (!iface->ethernet)
		return fail(EINVAL, "cannot attach to %s: it is not an Ethernet interface", name);
	if (iface->master && !iface_by_index(iface->master, &master) && iface_is(&master, "bond"))
		return fail(EINVAL, "cannot attach to %s: it is part of a bond; attach to %s", name,
			    master.name);
	return 0;
}

static void undo_attach(struct state *state, bool made_state)
{
	char reason[ERROR_LEN];

	memcpy(reason, last_error(), sizeof(reason));
	if (made_state && !state->present)
		state_remove(state);
	else if (made_state)
		interfaces_detach_all(state);
	else if (!interfaces_repair(state))
		state_settle(state, WEIR_UNSETTLED_PORTS);
	set_error("%s", reason);
}

/*
 * The controller may load no program, so weir_batch must be ready for when a rank on this host
 * joins. A failure is left for then, since nothing else needs it.
 */
static void prepare_for_local_members(const struct state *state)
{
	if (!offload_check_jobs(state))
		close_fd(&(int){ programs_open_batch(state) });
}

static int attach_all(struct state *state, const struct index_set *set, struct mode_plan *plans,
		      const enum weir_mode *mode, bool serves)
{
	bool is_new = !state->present;
	int err =
		is_new ? programs_create_state(state) : state_unsettle(state, WEIR_UNSETTLED_PORTS);

	for (__u32 i = 0; i < set->count && !err; i++)
		err = prepare(state, &plans[i], mode, serves);
	err = err   ?:
		      modes_carry_out(state, plans, (int)set->count,
				      serves || services_exist(state));
	err = err ?: sync_datapath(state);
	if (!err)
		prepare_for_local_members(state);
	err = err ?: commit(state, set, plans);
	err = err ?: state_settle(state, WEIR_UNSETTLED_PORTS | WEIR_UNSETTLED_STATE);
	if (err)
		undo_attach(state, is_new);
	return err;
}

/* Starts a plan for each interface. One that is named twice counts once. */
static int find_attachable(const char *const *names, int count, struct index_set *set,
			   struct mode_plan *plans)
{
	struct iface iface;

	set->count = 0;
	for (int i = 0; i < count; i++) {
		int err = interfaces_find_attachable(names[i], &iface);

		if (err)
			return err;
		if (index_set_has(set, iface.index))
			continue;
		if (set->count == WEIR_MAX_PORTS)
			return too_many();
		plans[set->count].iface = iface;
		set->at[set->count++] = iface.index;
	}
	return 0;
}

int interfaces_attach(struct state *state, const char *const *names, int count,
		      const enum weir_mode *mode, bool serves, const struct logger *notes)
{
	struct mode_plan *plans = calloc(count, sizeof(*plans));
	int err = privileges_check_attach() ?: state->present ? state_check_namespace(state) : 0;
	struct index_set set;

	if (!plans)
		return fail(ENOMEM, "out of memory");
	err = err ?: find_attachable(names, count, &set, plans);
	err = err ?: attach_all(state, &set, plans, mode, serves);
	if (!err && upgrade_is_due(state)) {
		err = upgrade_apply(state);
		if (!err)
			logger_say(notes, UPGRADE_NOTE);
	}
	if (!err)
		modes_tell(plans, (int)set.count, notes);
	free(plans);
	return err;
}

/* Finds an interface by its name or, if it is gone, by the name that its record has. */
static int find_attached(const struct state *state, const char *name, __u32 *ifindex)
{
	struct weir_port record;
	struct iface iface;

	*ifindex = if_nametoindex(name);
	if (!map_get(state->ports, *ifindex, &record))
		return 0;
	for_each_attached(each, state) {
		*ifindex = each;
		if (!map_get(state->ports, *ifindex, &record) && !strcmp(record.name, name) &&
		    iface_by_index(*ifindex, &iface))
			return 0;
	}
	return fail(ENOENT, "Weir is not attached to %s; 'weir status' lists where it is", name);
}

/* Finds the interfaces to detach. One that is named twice counts once. */
static int find_named(const struct state *state, const char *const *names, int count,
		      struct index_set *set)
{
	int err = privileges_check_attach() ?: state_check_namespace(state);
	__u32 ifindex;

	set->count = 0;
	for (int i = 0; i < count && !err; i++) {
		err = find_attached(state, names[i], &ifindex);
		if (!err && !index_set_has(set, ifindex))
			set->at[set->count++] = ifindex;
	}
	return err;
}

int interfaces_count_others(const struct state *state, const char *const *names, int count)
{
	struct index_set named;
	int err = find_named(state, names, count, &named), others = 0;
	struct iface iface;

	for_each_attached(ifindex, state)
		others += !err && !index_set_has(&named, ifindex) &&
			  iface_by_index(ifindex, &iface) != -ENODEV;
	return err ?: others;
}

int interfaces_detach(struct state *state, const char *const *names, int count)
{
	struct index_set named;
	int err = find_named(state, names, count, &named);

	err = err ?: state_unsettle(state, WEIR_UNSETTLED_PORTS);
	err = err ?: commit(state, &named, NULL);
	err = err ?: remove_provisional(state);
	return err ?: state_settle(state, WEIR_UNSETTLED_PORTS);
}

struct sweep {
	const struct state *state;
	int err;
};

static void detach_if_ours(const struct iface *iface, void *context)
{
	struct sweep *sweep = context;
	struct hook hook;

	hook_inspect(sweep->state, iface->index, &hook);
	if (hook.prog_id && !sweep->err)
		sweep->err = detach_one(sweep->state, iface->index);
}

int interfaces_detach_all(struct state *state)
{
	__u32 first;
	int err = map_keys(state->ports, &first, sizeof(first), 1) ? privileges_check_attach() : 0;
	struct sweep sweep = { state, 0 };

	if (err)
		return err;
	/* If the namespace is gone, so are its interfaces, and only the pins are left. */
	if (state->config_id && state_check_namespace(state) &&
	    netns_find(state->settings.netns_cookie, &(struct netns_path){ 0 }))
		return state_check_namespace(state);
	if (state->config_id)
		err = state_unsettle(state, WEIR_UNSETTLED_STATE);
	for_each_attached(ifindex, state)
		err = err ?: detach_one(state, ifindex);
	/* If the pin of weir_ports is lost, any interface may have our program. */
	if (!err && state->config_id && state->ports < 0 && !state_check_namespace(state))
		err = iface_each(detach_if_ours, &sweep) ?: sweep.err;
	/* A state that could not be taken apart stays in use, so its mark must go. */
	if (err && state->config_id)
		state_settle(state, WEIR_UNSETTLED_STATE);
	if (err)
		return err;
	filters_remove_loopback(state);
	locals_release(state);
	reserved_release(state);
	if (state->dir_fd >= 0)
		dispatchers_tidy(state);
	return state_remove(state);
}
