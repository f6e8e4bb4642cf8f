// SPDX-License-Identifier: MIT
/* weir attach and weir detach */
#include "cli/cmd/cmd.h"
#include "control/attach/faults.h"
#include "control/attach/interfaces.h"
#include "control/job/jobs.h"
#include "control/migrate/migrate.h"
#include "doctor/doctor.h"

static const char *hook_text(const struct hook *hook)
{
	if (hook->mode == WEIR_MODE_TC)
		return "filter";
	return hook->dispatcher ? "dispatcher" : "direct";
}

static void describe_interface(const struct state *state, const struct interface_status *status,
			       json_object *row)
{
	const char *by_xdp = state->settings.merge_port ? "merged" : "copied";
	const struct iface *iface = &status->iface;
	const struct hook *hook = &status->hook;
	const char *absent = state_check_namespace(state) ? "other-namespace" :
			     iface->index		  ? "detached" :
							    "gone";
	const bool sends_by_tc =
		status->record.needs_relay == WEIR_RELAY_ALL || port_is_at_tc(state, iface->index);

	put_text(row, "name", iface->index ? iface->name : status->record.name);
	/* A temporary box shares its interfaces, and keeps its filter on them for as long as it
	 * lasts. */
	if (state->settings.temporary)
		absent = hook_mode_names[WEIR_MODE_TC];
	put_text(row, "mode", hook->prog_id ? hook_mode_names[hook->mode] : absent);
	put_flag(row, "forced", status->record.forced_mode);
	put_text(row, "hook", hook->prog_id ? hook_text(hook) : NULL);
	put_text(row, "sends_by", sends_by_tc ? "tc" : "xdp");
	put_text(row, "results", port_aggregates_at_tc(state, iface->index) ? "batched" : by_xdp);
	put_text(row, "faults",
		 status->record.faults ? faults_words(status->record.faults).text : "none");
	put_text(row, "link", !iface->index ? NULL : iface->running ? "up" : "down");
	put_number(row, "mtu", iface->mtu);
	put_number(row, "prog_id", hook->prog_id);
	put_number(row, "other_programs", hook->other_programs);
}

static void note_trouble(void *result, const struct finding *finding)
{
	if (finding->verdict == VERDICT_WARNING || finding->verdict == VERDICT_FAILURE)
		put_note(result, "%s; run '%s'", finding->message, finding->fix.command);
}

static void note_interface(const struct state *state, const struct interface_status *status,
			   json_object *result)
{
	if (status->hook.prog_id && !state->peeking)
		examine_frame_handling(&(struct findings){ note_trouble, result }, state, status);
}

int note_interfaces(const struct state *state, json_object *result)
{
	struct interface_status statuses[WEIR_MAX_PORTS];
	int count = interfaces_list(state, statuses);

	for (int i = 0; i < count; i++)
		note_interface(state, &statuses[i], result);
	return MIN(count, 0);
}

int describe_interfaces(const struct state *state, json_object *result)
{
	const struct findings notes = { note_trouble, result };
	json_object *list = put_list(result, "interfaces");
	struct interface_status statuses[WEIR_MAX_PORTS];
	int count = interfaces_list(state, statuses);

	for (int i = 0; i < count; i++) {
		describe_interface(state, &statuses[i], list_object(list));
		note_interface(state, &statuses[i], result);
	}
	if (state->peeking || state->settings.temporary)
		return MIN(count, 0);
	examine_build(&notes, state);
	return MIN(count, 0) ?: examine_controller_need(&notes, state);
}

int mode_from_args(const struct args *args, enum weir_mode *mode)
{
	*mode = WEIR_MODE_NONE;
	return arg_choice(args, "mode", hook_mode_names, WEIR_MODES, mode);
}

/* Migrating the state ends running jobs, so a mistyped interface must be refused before that. */
static int check_names(const struct args *args)
{
	struct iface iface;
	int err = 0;

	for (int i = 0; i < args->count && !err; i++)
		err = interfaces_find_attachable(args->words[i], &iface);
	return err;
}

static int attach(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	enum weir_mode mode;
	int err = mode_from_args(args, &mode) ?: state_open(&state, STATE_CREATE);

	if (err == -ESTALE)
		err = check_names(args) ?: migrate(&state, AS_NOTES(result));
	err = err   ?:
		      interfaces_attach(&state, args->words, args->count,
					arg_text(args, "mode") ? &mode : NULL,
					state.present && services_exist(&state), AS_NOTES(result));
	return err ?: describe_interfaces(&state, result);
}

/* Detaching the last interface removes the state too, unless that holds jobs or services. */
static int detach_some(struct state *state, const struct args *args, json_object *result)
{
	int others = interfaces_count_others(state, args->words, args->count), err;

	if (others < 0)
		return others;
	if (!others && !jobs_exist(state) && !services_exist(state))
		return interfaces_detach_all(state);
	err = interfaces_detach(state, args->words, args->count);
	err = err ?: describe_interfaces(state, result);
	if (!others)
		put_note(
			result,
			"the jobs and services are kept for the next attach; 'weir detach --all' removes them");
	return err;
}

static int detach(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	bool all = arg_text(args, "all");
	int err;

	if (all == (args->count > 0))
		return fail_usage("give either interfaces or --all");
	err = state_open(&state, all ? STATE_REMOVE : STATE_WRITE);
	if (err == -ESTALE && all)
		err = migrate_open_for_removal(&state);
	put_list(result, "interfaces");
	return err ?: all ? interfaces_detach_all(&state) : detach_some(&state, args, result);
}

const struct command attach_commands[] = {
	{
		.name = "attach",
		.usage = "IFACE... [--mode auto|tc|native|generic|offload]",
		.summary = "Put Weir's program on interfaces",
		.details =
			"Name every interface that workers, clients or servers are reached through. If one\n"
			"fails, none is changed. If another build's programs are running, they are\n"
			"replaced on every interface, and no packet is lost. A state of an older layout is\n"
			"upgraded, which ends running jobs.\n"
			"The mode auto is tc on veth, netkit and virtio and where the driver has no XDP,\n"
			"and native on other NICs. Services need XDP, so while there are any it is native\n"
			"or else generic. Without --mode, an attached interface keeps what it was given.\n"
			"Attaching again forgets the faults that 'weir status' shows, and tries the fastest\n"
			"path anew.\n"
			"In offload mode the NIC itself sorts requests into its receive queues.\n"
			"'weir doctor' checks the interfaces, before or after.",
		.words = { 1, INT_MAX },
		.options = { { "mode", "MODE",
			       "force tc or a kind of XDP; auto (the default) picks the faster",
			       0 } },
		.run = attach,
	},
	{
		.name = "detach",
		.usage = "IFACE... | --all",
		.summary = "Take the program off interfaces",
		.details =
			"Jobs and services outlast their interfaces, until --all removes them too.",
		.words = { 0, INT_MAX },
		.options = { { "all", NULL, "detach everywhere, and remove all pinned state", 0 } },
		.run = detach,
	},
	{ 0 },
};
