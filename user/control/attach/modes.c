// SPDX-License-Identifier: MIT
#include "control/attach/modes.h"

#include "common/packet.h"
#include "control/attach/faults.h"
#include "control/attach/upgrade.h"
#include "control/datapath/dispatchers.h"
#include "control/datapath/filters.h"
#include "control/datapath/offload.h"
#include "control/state/records.h"
#include "control/sys/privileges.h"

/* Batches reach these devices whole, until XDP has them split. Generic XDP is slower anywhere. */
bool modes_prefer_tc(const struct iface *iface, const struct hook *hook)
{
	struct xdp_support driver;

	if (iface_is_in_memory(iface) || iface_has_driver(iface, "virtio_net") ||
	    hook->xdp_mode == WEIR_MODE_GENERIC)
		return true;
	driver = iface_xdp_support(iface);
	return driver.known && !driver.native;
}

bool modes_can_change(enum weir_mode mode, enum weir_mode forced)
{
	if (mode == WEIR_MODE_OFFLOAD || forced == WEIR_MODE_OFFLOAD)
		return mode == forced;
	return mode == forced || !forced || mode == WEIR_MODE_TC || forced == WEIR_MODE_TC;
}

static int refuse_mode(const char *who, enum weir_mode mode)
{
	return fail(EBUSY, "%s is already there in %s mode; detach that first, or leave out --mode",
		    who, hook_mode_names[mode]);
}

int modes_check_hook(const struct iface *iface, const struct hook *hook, enum weir_mode mode)
{
	if (hook->other_instance)
		return fail(
			EBUSY,
			"a Weir with other state is there; detach it with its own WEIR_PIN_DIR, or run '%s'",
			hook_removal_command(iface, hook).text);
	if (hook->mode && mode && !modes_can_change(hook->mode, mode))
		return refuse_mode("Weir", hook->mode);
	if (mode == WEIR_MODE_TC)
		return 0;
	if (hook->other_programs && !hook->dispatcher)
		return fail(
			EBUSY,
			"the XDP program '%s' has it to itself; remove that, or load it through libxdp so that the two can share",
			hook->other_name);
	if (hook->xdp_mode && mode && hook->xdp_mode != mode)
		return refuse_mode("another XDP program", hook->xdp_mode);
	return 0;
}

int modes_check_serving(const char *name, enum weir_mode forced)
{
	if (forced != WEIR_MODE_TC)
		return 0;
	return fail(
		EOPNOTSUPP,
		"services need XDP, so a box that has any cannot have %s in tc mode; give it the mode auto ('weir attach %s --mode auto'), or do without services",
		name, name);
}

/* Other programs under the dispatcher would keep the interface in the mode that it has. */
static bool must_swap_xdp(const struct mode_plan *plan)
{
	if (plan->forced || plan->at_tc || plan->hook.other_programs)
		return false;
	if (plan->faults & WEIR_FAULT_HIDDEN)
		return plan->hook.mode == WEIR_MODE_NATIVE;
	return plan->had_hidden && plan->hook.mode == WEIR_MODE_GENERIC;
}

static bool prefers_tc(const struct mode_plan *plan)
{
	return (plan->faults & WEIR_FAULT_HIDDEN) || modes_prefer_tc(&plan->iface, &plan->hook);
}

int modes_plan(const struct state *state, struct mode_plan *plan, bool serves)
{
	hook_inspect(state, plan->iface.index, &plan->hook);
	/* Weir never picks offload, so it does not leave that by itself either. */
	if (!plan->forced && plan->hook.mode == WEIR_MODE_OFFLOAD)
		plan->forced = WEIR_MODE_OFFLOAD;
	plan->at_tc = plan->forced ? plan->forced == WEIR_MODE_TC : !serves && prefers_tc(plan);
	plan->swaps_xdp = must_swap_xdp(plan);
	return modes_check_hook(&plan->iface, &plan->hook,
				plan->at_tc ? WEIR_MODE_TC : plan->forced);
}

static bool has_xdp(const struct hook *hook)
{
	return hook->mode && hook->mode != WEIR_MODE_TC;
}

/* Which frames must leave this interface through TC, because XDP could not send them there. */
static enum weir_relay_mode relay_need(const struct iface *iface, enum weir_mode mode)
{
	struct veth_peer peer;

	/* Many drivers send other interfaces' XDP frames only while they have a program too. */
	if (mode == WEIR_MODE_TC || mode == WEIR_MODE_GENERIC ||
	    (iface_find_peer(iface, &peer) && peer.drops_xdp_frames))
		return WEIR_RELAY_ALL;
	return mode == WEIR_MODE_NATIVE && iface->mtu > ONE_BUFFER_MTU ? WEIR_RELAY_JUMBO :
									 WEIR_RELAY_NONE;
}

/*
 * A run that got jumbo payloads at TC keeps them when its interface changes to XDP, or when a route
 * leads its packets to another interface. So any that can carry such packets needs weir_batch.
 */
static enum weir_passing passing_need(const struct mode_plan *plan, enum weir_mode mode)
{
	const struct iface *iface = &plan->iface;

	if (mode == WEIR_MODE_GENERIC ||
	    (mode == WEIR_MODE_NATIVE && (plan->faults & WEIR_FAULT_HIDDEN)))
		return WEIR_PASS_ALL;
	return mode == WEIR_MODE_NATIVE && weir_is_jumbo(packet_payload_for(AF_INET, iface->mtu)) ?
		       WEIR_PASS_JUMBO :
		       WEIR_PASS_NONE;
}

void modes_avoid_in(struct weir_port *record, __u32 faults)
{
	record->faults |= faults;
	if (record->at_tc || record->offload_prog_id)
		return;
	/* A NIC has other queues for XDP_TX than for redirects, but a veth has not. */
	if ((faults & WEIR_FAULTS_IN_SENDING) && record->needs_relay != WEIR_RELAY_ALL) {
		record->needs_relay = WEIR_RELAY_ALL;
		record->keeps_xdp_tx = !record->in_memory;
	}
	if (faults & WEIR_FAULT_HIDDEN) {
		record->needs_relay = WEIR_RELAY_ALL;
		record->passes = WEIR_PASS_ALL;
	}
}

static int record_mode(const struct state *state, const struct mode_plan *plan, bool at_tc,
		       enum weir_relay_mode relay, enum weir_passing passes)
{
	const struct iface *iface = &plan->iface;
	struct weir_port record;
	int err = map_get(state->ports, iface->index, &record);

	record.at_tc = at_tc;
	record.needs_relay = relay;
	record.passes = passes;
	record.in_memory = iface_is_in_memory(iface);
	record.faults = record.keeps_xdp_tx = 0;
	modes_avoid_in(&record, plan->faults);
	return err ?: map_set(state->ports, iface->index, &record);
}

int modes_avoid(struct state *state, const struct iface *iface, __u32 faults)
{
	struct weir_port record, before;
	int err = map_get(state->ports, iface->index, &before);

	record = before;
	modes_avoid_in(&record, faults);
	/* The record comes first, so that whatever a kill leaves can be finished or put back. */
	err = err ?: map_set(state->ports, iface->index, &record);
	if (!err && (faults & WEIR_FAULT_MISCUT) && (err = iface_set_cuts_batches(iface, false)))
		map_set(state->ports, iface->index, &before);
	return err || faults == WEIR_FAULT_MISCUT ? err : filters_sync(state);
}

static int add_batch(const struct state *state, struct mode_plan *plan)
{
	int err = plan->hook.has_batch ? 0 : filters_add_batch(state, plan->iface.index);

	plan->hook.has_batch = !err;
	return err;
}

/* Adds weir_batch. While an interface has both programs it keeps the relay, and TC aggregates. */
static int begin_change(const struct state *state, struct mode_plan *plan)
{
	int err = plan->at_tc || plan->swaps_xdp ? add_batch(state, plan) : 0;
	bool stays_at_tc;

	if (err && plan->at_tc && !plan->forced) {
		plan->at_tc = false;
		snprintf(plan->note, sizeof(plan->note), "has XDP, which is slower there: %.*s",
			 ERROR_LEN - 64, last_error());
		return modes_check_hook(&plan->iface, &plan->hook, WEIR_MODE_NONE);
	}
	if (err || !plan->hook.has_batch ||
	    (!plan->at_tc && !plan->swaps_xdp && has_xdp(&plan->hook)))
		return err;
	stays_at_tc = plan->at_tc && !has_xdp(&plan->hook);
	return record_mode(state, plan, stays_at_tc, WEIR_RELAY_ALL,
			   stays_at_tc ? WEIR_PASS_NONE : WEIR_PASS_ALL);
}

/* Sets the hook's mode to the one that worked. If the driver refuses, that may be TC after all. */
static int add_xdp(const struct state *state, struct mode_plan *plan, bool serves,
		   struct hook_program *program)
{
	const enum weir_mode needed = plan->faults & WEIR_FAULT_HIDDEN ? WEIR_MODE_GENERIC : 0;
	const enum weir_mode given = plan->forced ?: plan->hook.xdp_mode ?: needed;
	char refusal[ERROR_LEN];
	int err;

	plan->hook.mode = given ?: WEIR_MODE_NATIVE;
	if (given == WEIR_MODE_OFFLOAD)
		return offload_attach(state, &plan->iface);
	err = hook_attach(state, &plan->iface, plan->hook.mode, program);
	if (err != -EOPNOTSUPP || given)
		return err;
	memcpy(refusal, last_error(), sizeof(refusal));
	plan->at_tc = !serves && !add_batch(state, plan);
	if (plan->at_tc)
		return 0;
	/* What follows the semicolon advises generic mode, which is what happens now. */
	snprintf(plan->note, sizeof(plan->note), "is in generic mode, which is slower: %.*s",
		 (int)(strrchr(refusal, ';') - refusal), refusal);
	plan->hook.mode = WEIR_MODE_GENERIC;
	return hook_attach(state, &plan->iface, WEIR_MODE_GENERIC, program);
}

/* Adds XDP, and takes off the program that is no longer wanted. */
static int finish_change(const struct state *state, struct mode_plan *plan, bool serves,
			 struct hook_program *program)
{
	const struct iface *iface = &plan->iface;
	enum weir_relay_mode relay;
	enum weir_passing passes;
	enum weir_mode mode;
	int err = 0;

	/* The kernel takes no native and generic program together, so a swap goes by way of TC. */
	if ((plan->at_tc || plan->swaps_xdp) && has_xdp(&plan->hook)) {
		err = hook_detach_xdp(state, iface->index);
		if (!err)
			dispatchers_forget(state, iface->index, 0);
		plan->hook.mode = WEIR_MODE_TC;
		plan->hook.xdp_mode = WEIR_MODE_NONE;
	}
	if (!err && !plan->at_tc && !has_xdp(&plan->hook))
		err = add_xdp(state, plan, serves, program);
	mode = plan->at_tc ? WEIR_MODE_TC : plan->hook.mode;
	passes = passing_need(plan, mode);
	relay = relay_need(iface, mode);
	if (mode != WEIR_MODE_NATIVE)
		plan->faults &= ~WEIR_FAULTS_IN_SENDING;
	else if (!err && relay != WEIR_RELAY_ALL)
		plan->faults |= faults_in_sending(iface);
	if (!err && passes)
		err = add_batch(state, plan);
	err = err ?: record_mode(state, plan, plan->at_tc, relay, passes);
	/* This comes last, since it is by the filter that a repair finds the change unfinished. */
	if (!err && !plan->at_tc && !passes && plan->hook.has_batch)
		filters_remove_batch(state, iface->index);
	return err;
}

int modes_fail_on(const struct mode_plan *plan, int err)
{
	return err ? fail(-err, "cannot attach to %s: %s. 'weir doctor' checks the rest",
			  plan->iface.name, last_error()) :
		     0;
}

int modes_carry_out(struct state *state, struct mode_plan *plans, int count, bool serves)
{
	scoped_hook_program program = { 0 };
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = modes_fail_on(&plans[i], begin_change(state, &plans[i]));
	err = err ?: filters_sync(state);
	for (int i = 0; i < count && !err; i++)
		err = modes_fail_on(&plans[i], finish_change(state, &plans[i], serves, &program));
	return err;
}

void modes_tell(const struct mode_plan *plans, int count, const struct logger *notes)
{
	for (int i = 0; i < count; i++)
		if (plans[i].note[0])
			logger_say(notes, "%s %s", plans[i].iface.name, plans[i].note);
}

/* An interface that something else has taken Weir off is left for 'weir attach'. */
static bool calls_for_change(const struct mode_plan *plan, const struct weir_port *record)
{
	const enum weir_passing passes = passing_need(plan, plan->hook.mode);

	return plan->hook.mode &&
	       (plan->hook.has_batch != (plan->at_tc || passes) || record->passes != passes ||
		has_xdp(&plan->hook) == plan->at_tc || record->at_tc != plan->at_tc ||
		plan->swaps_xdp);
}

static int sync_for(struct state *state, bool serves, const struct logger *notes)
{
	struct mode_plan *plans = calloc(WEIR_MAX_PORTS, sizeof(*plans));
	struct weir_port record;
	int count = 0, err = 0;

	if (!plans)
		return fail(ENOMEM, "out of memory");
	for_each_attached(ifindex, state) {
		struct mode_plan *plan = &plans[count];

		if (err || map_get(state->ports, ifindex, &record) ||
		    iface_by_index(ifindex, &plan->iface))
			continue;
		plan->forced = record.forced_mode;
		plan->faults = record.faults;
		err = modes_plan(state, plan, serves);
		if (calls_for_change(plan, &record))
			err = modes_fail_on(&plans[count++], err);
		else
			err = 0;
	}
	if (!err && count)
		err = upgrade_note_mixture(state);
	if (!err && count)
		err = modes_carry_out(state, plans, count, serves) ?: filters_sync(state);
	if (!err)
		modes_tell(plans, count, notes);
	free(plans);
	return err;
}

int modes_sync(struct state *state, const struct logger *notes)
{
	return sync_for(state, services_exist(state), notes);
}

int modes_follow_faults(struct state *state, const struct logger *notes)
{
	int err = privileges_check_attach() ?: state_unsettle(state, WEIR_UNSETTLED_PORTS);

	err = err ?: modes_sync(state, notes);
	return err ?: state_settle(state, WEIR_UNSETTLED_PORTS);
}

int modes_check_all_serving(const struct state *state)
{
	struct weir_port record;
	struct iface iface;
	int err = 0;

	for_each_attached(ifindex, state)
		if (!err && !map_get(state->ports, ifindex, &record) &&
		    !iface_by_index(ifindex, &iface))
			err = modes_check_serving(iface.name, record.forced_mode);
	return err;
}

static bool may_change(const struct state *state)
{
	return privileges_may_attach() && !state_check_namespace(state);
}

int modes_before_services(struct state *state, bool serves, const struct logger *notes)
{
	struct weir_port record;
	int err = 0;

	if (may_change(state)) {
		err = state_unsettle(state, WEIR_UNSETTLED_PORTS);
		return err || !serves || services_exist(state) ? err : sync_for(state, true, notes);
	}
	for_each_attached(ifindex, state)
		if (serves && !map_get(state->ports, ifindex, &record) && record.at_tc)
			return state_check_namespace(state) ?:
							      fail(EPERM,
								   "services need XDP, and putting that on %s takes CAP_SYS_ADMIN; run weir as root, or attach with --mode native beforehand",
								   record.name);
	return 0;
}

/* Without the privileges to change them, the interfaces keep XDP, which is only slower. */
int modes_after_services(struct state *state, int err, const struct logger *notes)
{
	char reason[ERROR_LEN];
	int own_err = 0;

	memcpy(reason, last_error(), sizeof(reason));
	if (may_change(state)) {
		/* Changing services changes the settings through a copy of the state. */
		own_err = map_get(state->config, 0, &state->settings);
		if (!own_err && !services_exist(state))
			own_err = sync_for(state, false, notes);
		own_err = own_err ?: state_settle(state, WEIR_UNSETTLED_PORTS);
	}
	return err ? fail(-err, "%s", reason) : own_err;
}
