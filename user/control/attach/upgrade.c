// SPDX-License-Identifier: MIT
#include "control/attach/upgrade.h"

#include <bpf/bpf.h>

#include "batch.skel.h"
#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/hook.h"
#include "control/datapath/locals.h"
#include "control/datapath/programs.h"
#include "weir.skel.h"

bool upgrade_is_due(const struct state *state)
{
	return state->present && state->settings.build != programs_build();
}

static int set_build(struct state *state, __u64 build)
{
	state->settings.build = build;
	return state_save_settings(state);
}

int upgrade_note_mixture(struct state *state)
{
	return upgrade_is_due(state) ? set_build(state, 0) : 0;
}

/* What replaces the running programs. A form that is neither attached nor pinned is not loaded. */
struct replacements {
	struct weir_bpf *all, *generic;
	struct batch_bpf *batch;
	struct hook_program hooked;
};

static void replacements_close(struct replacements *new)
{
	programs_close(&new->all);
	programs_close(&new->generic);
	batch_bpf__destroy(new->batch);
	hook_program_close(&new->hooked);
}

#define scoped_replacements __attribute__((cleanup(replacements_close))) struct replacements

/* Loads all before any is put to use. hooks is the state whose programs the interfaces have now. */
static int load(const struct state *state, const struct state *hooks, struct replacements *new)
{
	bool xdp = false, generic = false, batch = programs_have_batch(hooks);
	struct hook hook;

	for_each_attached(ifindex, hooks) {
		hook_inspect(hooks, ifindex, &hook);
		xdp |= hook.copies > 0;
		generic |= hook.copies && hook.mode == WEIR_MODE_GENERIC && !hook.dispatcher;
		batch |= hook.has_batch;
	}
	new->all = programs_load(state, xdp ? PROGRAMS_ALL : PROGRAMS_PINNED);
	if (new->all && generic)
		new->generic = programs_load(state, PROGRAMS_GENERIC_XDP);
	if (new->all && batch)
		new->batch = programs_load_batch(state);
	if (!new->all || (generic && !new->generic) || (batch && !new->batch))
		return fail(EIO, "the running programs stay as they are: %s", last_error());
	return 0;
}

int upgrade_try(const struct state *state, const struct state *former)
{
	scoped_replacements new = { 0 };

	return load(state, former, &new);
}

static int xdp_program_of(const struct weir_bpf *object)
{
	return object ? bpf_program__fd(object->progs.weir_xdp) : -1;
}

static int replace_hooks(const struct state *state, struct replacements *new)
{
	int err = programs_repin_batch(state, new->batch) ?: filters_renew_loopback(state);
	struct iface iface;

	for_each_attached(ifindex, state) {
		if (err || iface_by_index(ifindex, &iface))
			continue;
		err = hook_replace(state, &iface, xdp_program_of(new->all),
				   xdp_program_of(new->generic), &new->hooked);
		if (err)
			return fail(-err, "on %s: %s", iface.name, last_error());
	}
	return err;
}

int upgrade_apply(struct state *state)
{
	scoped_replacements new = { 0 };
	int err = load(state, state, &new);

	if (err)
		return err;
	err = state_unsettle(state, WEIR_UNSETTLED_PORTS) ?: set_build(state, 0);
	err = err ?: programs_repin(state, new.all);
	err = err ?: egress_renew(state);
	err = err ?: filters_sync(state);
	err = err ?: locals_renew(state);
	err = err ?: replace_hooks(state, &new);
	err = err ?: set_build(state, programs_build());
	err = err ?: state_settle(state, WEIR_UNSETTLED_PORTS);
	if (err)
		return fail(-err,
			    "only some programs were replaced, which traffic will not notice: %s",
			    last_error());
	return 0;
}

_Static_assert(WEIR_MAX_QUEUES <= MAP_MAX_INDEXES, "for_each_key() lists every socket");

/* A socket can be in only one map, so the former must let go before the new one can have it. */
static int move_sockets(struct state *state)
{
	scoped_fd former = bpf_obj_get(state_path(state, ASIDE_MAPS, "weir_sockets").text);
	int err = 0;

	for_each_key(place, former)
		err = err ?: map_unset(former, place);
	err = err ?: locals_sync(state);
	/* A server that is not there is no failure. */
	return MIN(err, 0);
}

int upgrade_take_over(struct state *state)
{
	scoped_replacements new = { 0 };
	int err = load(state, state, &new);

	err = err ?: move_sockets(state);
	err = err ?: replace_hooks(state, &new);
	return err ?: filters_sync(state);
}
