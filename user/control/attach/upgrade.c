// SPDX-License-Identifier: MIT
#include "control/attach/upgrade.h"

#include <bpf/bpf.h>

#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/hook.h"
#include "control/datapath/locals.h"
#include "control/datapath/programs.h"
#include "control/state/folders.h"
#include "control/state/map.h"
#include "weir.skel.h"

bool upgrade_is_due(const struct state *state)
{
	return state->present && state->settings.build != programs_build();
}

static int set_build(struct state *state, __u64 build)
{
	state->settings.build = build;
	return map_set(state->config, 0, &state->settings);
}

/* This build's programs, loaded before any is put to use, so that a refusal changes nothing. */
struct loaded {
	struct weir_bpf *all;
	struct weir_bpf *generic; /* NULL unless an interface needs it */
};

static void unload(struct loaded *loaded)
{
	weir_bpf__destroy(loaded->all);
	weir_bpf__destroy(loaded->generic);
}

static bool has_direct_generic_hook(const struct state *state)
{
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(state, indexes);
	struct hook hook;

	for (int i = 0; i < count; i++) {
		hook_inspect(state, indexes[i], &hook);
		if (hook.copies && hook.mode == HOOK_GENERIC && !hook.dispatcher)
			return true;
	}
	return false;
}

static int load(const struct state *state, struct loaded *loaded)
{
	bool generic = has_direct_generic_hook(state);

	loaded->all = programs_load_beside(state);
	if (loaded->all && generic)
		loaded->generic = programs_load_generic(state);
	if (!loaded->all || (generic && !loaded->generic))
		return fail(EIO, "the running programs stay as they are: %s", last_error());
	return 0;
}

static int xdp_program_of(const struct weir_bpf *object)
{
	return object ? bpf_program__fd(object->progs.weir_xdp) : -1;
}

static int replace_hooks(const struct state *state, const struct loaded *loaded)
{
	scoped_hook_program program = { 0 };
	__u32 indexes[WEIR_MAX_PORTS];
	int count = state_interfaces(state, indexes);

	for (int i = 0; i < count; i++) {
		struct iface iface;
		int err;

		if (iface_by_index(indexes[i], &iface))
			continue;
		err = hook_replace(state, &iface, xdp_program_of(loaded->all),
				   xdp_program_of(loaded->generic), &program);
		if (err)
			return fail(-err, "on %s: %s", iface.name, last_error());
	}
	return 0;
}

int upgrade_apply(struct state *state)
{
	__attribute__((cleanup(unload))) struct loaded loaded = { 0 };
	int err = load(state, &loaded);

	if (err)
		return err;
	err = state_unsettle(state, WEIR_UNSETTLED_PORTS) ?: set_build(state, 0);
	err = err ?: programs_repin(state, loaded.all);
	err = err ?: egress_renew(state);
	err = err ?: filters_sync(state);
	err = err ?: locals_renew(state);
	err = err ?: replace_hooks(state, &loaded);
	err = err ?: set_build(state, programs_build());
	err = err ?: state_settle(state, WEIR_UNSETTLED_PORTS);
	if (err)
		return fail(-err,
			    "only some programs were replaced, which traffic will not notice: %s",
			    last_error());
	return 0;
}

/* A socket can be in only one map, so the former must let go before the new one can have it. */
static int move_sockets(struct state *state)
{
	scoped_fd former = bpf_obj_get(state_path(state, ASIDE_MAPS, "weir_sockets").text);
	__u32 places[WEIR_MAX_QUEUES];
	int count = map_keys(former, places, sizeof(*places), WEIR_MAX_QUEUES), err = 0;

	for (int i = 0; i < count && !err; i++)
		err = map_unset(former, places[i]);
	err = err ?: locals_sync(state);
	/* A server that is not there is no failure. */
	return MIN(err, 0);
}

int upgrade_take_over(struct state *state)
{
	__attribute__((cleanup(unload))) struct loaded loaded = { 0 };
	int err = load(state, &loaded);

	err = err ?: move_sockets(state);
	err = err ?: replace_hooks(state, &loaded);
	return err ?: filters_sync(state);
}
