// SPDX-License-Identifier: MIT
/* weir apply, and the same for 'weir serve'. */
#include "cli/cmd/job_options.h"
#include "cli/config/config.h"
#include "control/attach/upgrade.h"
#include "control/config/reconcile.h"
#include "control/migrate/migrate.h"
#include "control/sys/privileges.h"

static int in_file(const char *path, int err)
{
	return err ? fail(-err, "%s: %s", path, last_error()) : 0;
}

static int apply_config(struct state *state, struct config *wanted, bool dry_run,
			json_object *result)
{
	json_object *changes = put_list(result, "changes");
	scoped_config *present = NULL;
	int err = config_read(&present, state);

	err = err ?: reconcile_check(state, present, wanted, AS_NOTES(result));
	if (err)
		return err;
	changes_describe(changes, present, wanted);
	return dry_run ? 0 : reconcile(state, present, wanted, AS_NOTES(result));
}

/* Claiming the controller's place, and letting it go at once, gives the error if it is taken. */
static int check_no_controller(const struct state *state)
{
	scoped_fd claim = state->present ? state_claim_controller(state) : -1;

	return state->present ? MIN(claim, 0) : 0;
}

/*
 * Replaces another build's programs with this one's. It is done only when a controller starts,
 * because one that has run since before an upgrade would undo the upgrade at its next reload.
 */
static int take_over_programs(struct state *state, json_object *result)
{
	int err;

	if (!upgrade_is_due(state) || !privileges_may_attach())
		return 0;
	err = upgrade_apply(state);
	if (!err)
		put_note(result, UPGRADE_NOTE);
	return err;
}

int apply_file(const char *path, enum apply_purpose purpose, json_object *result)
{
	scoped_config *wanted = NULL;
	scoped_state state = unopened_state();
	int err = in_file(path, config_file_load(&wanted, path));

	if (err)
		return err;
	err = state_open(&state, purpose == APPLY_RELOAD ? STATE_WRITE : STATE_CREATE);
	if (err == -ESTALE && purpose == APPLY_AT_START)
		err = migrate(&state, AS_NOTES(result));
	if (!err && purpose == APPLY_AT_START)
		err = check_no_controller(&state);
	err = err ?: in_file(path, apply_config(&state, wanted, purpose == APPLY_DRY_RUN, result));
	if (!err && purpose == APPLY_AT_START)
		err = take_over_programs(&state, result);
	if (!err && purpose == APPLY_NOW && (wanted->job_count || wanted->tenant_count))
		note_if_no_controller(&state, result);
	return err;
}

static int apply(const struct args *args, json_object *result)
{
	return apply_file(args->words[0], arg_text(args, "dry-run") ? APPLY_DRY_RUN : APPLY_NOW,
			  result);
}

const struct command apply_commands[] = {
	{
		.name = "apply",
		.usage = "FILE [--dry-run]",
		.summary =
			"Make interfaces, tenants, jobs and services as a configuration file has them",
		.details =
			"What the file leaves out is removed, and what is unchanged is not touched. After a\n"
			"mistake or a failure everything is as it was. 'weir showconf' writes such a file.",
		.words = { 1, 1 },
		.options = { { "dry-run", NULL, "only show what would change", 'n' } },
		.run = apply,
	},
	{ 0 },
};
