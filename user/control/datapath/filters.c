// SPDX-License-Identifier: MIT
#include "control/datapath/filters.h"

#include "control/datapath/programs.h"
#include "control/datapath/shared_filters.h"
#include "control/state/records.h"
#include "control/sys/iface.h"

/* The handles differ because an 'ingress' qdisc, unlike clsact, puts every filter at ingress. */
static const struct filter relay = { "weir_relay", BPF_TC_INGRESS, WEIR_MAGIC };
static const struct filter watch = { "weir_watch", BPF_TC_EGRESS, WEIR_MAGIC + 1 };
static const struct filter batch = { "weir_batch", BPF_TC_INGRESS, WEIR_MAGIC + 2 };

/* Records a qdisc as ours before it is made, so that a kill cannot leave one unowned. */
static int claim_qdisc(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	if (record->owns_qdisc || tcx_is_available() || tc_has_qdisc(ifindex))
		return 0;
	record->owns_qdisc = true;
	return map_set(state->ports, ifindex, record);
}

static void release_qdisc(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	if (!record->owns_qdisc || !tc_remove_empty_qdisc(ifindex))
		return;
	record->owns_qdisc = false;
	if (state->ports >= 0)
		map_set(state->ports, ifindex, record);
}

static int add_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
		      const struct filter *filter, int program)
{
	const struct filter misplaced = { watch.name, BPF_TC_INGRESS, watch.handle };
	int err = claim_qdisc(state, ifindex, record) ?: tc_attach(state, ifindex, filter, program);

	if (err)
		return err;
	/* The filter may just have left the qdisc that an earlier build made for it. */
	if (tcx_is_available())
		release_qdisc(state, ifindex, record);
	else if (filter == &watch && tc_find(state, ifindex, &misplaced))
		return fail(EBUSY,
			    "cannot watch replies on %s: replace its 'ingress' qdisc with 'clsact'",
			    record->name);
	return 0;
}

static void remove_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
			  const struct filter *filter)
{
	tc_detach(state, ifindex, filter);
	release_qdisc(state, ifindex, record);
}

void filters_remove(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	remove_filter(state, ifindex, record, &relay);
	remove_filter(state, ifindex, record, &watch);
}

void filters_forget(const struct state *state, __u32 ifindex)
{
	tcx_detach(state, ifindex, &relay);
	tcx_detach(state, ifindex, &watch);
	tcx_detach(state, ifindex, &batch);
}

static int add_batch(const struct state *state, __u32 ifindex, struct weir_port *record)
{
	scoped_fd program = programs_open_batch(state);

	return program < 0 ? program : add_filter(state, ifindex, record, &batch, program);
}

int filters_add_batch(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	return map_get(state->ports, ifindex, &record) ?: add_batch(state, ifindex, &record);
}

static bool lacks_batch(const struct state *state, __u32 ifindex, const struct weir_port *record)
{
	return record->passes && !tc_find(state, ifindex, &batch);
}

__u32 filters_find_batch(const struct state *state, __u32 ifindex)
{
	return tc_find(state, ifindex, &batch);
}

static bool is_temporary(__u32 prog_id)
{
	scoped_fd config = map_open_of_program(prog_id, "weir_config");
	struct weir_config settings;
	struct bpf_map_info info;

	return config >= 0 && !map_describe(config, &info) && info.value_size == sizeof(settings) &&
	       !map_get(config, 0, &settings) && settings.temporary;
}

bool filters_find_other_batch(const struct state *state, __u32 ifindex, struct tc_entry *other)
{
	struct tc_entry entries[TC_MAX_ENTRIES];
	const int count = tc_list(ifindex, batch.side, entries);

	for (const struct tc_entry *entry = entries; entry < entries + count; entry++) {
		const bool lasts = entry->handle ? entry->handle == batch.handle :
						   !strcmp(entry->name, batch.name) &&
							   !is_temporary(entry->prog_id);

		if (lasts && !programs_use_state(state, entry->prog_id)) {
			*other = *entry;
			return true;
		}
	}
	return false;
}

void filters_remove_batch(const struct state *state, __u32 ifindex)
{
	tc_detach(state, ifindex, &batch);
}

static int sync_filter(const struct state *state, __u32 ifindex, struct weir_port *record,
		       const struct filter *filter, bool wanted)
{
	if (wanted && !record->at_tc)
		return add_filter(state, ifindex, record, filter,
				  filter == &relay ? state->relay_prog : state->watch_prog);
	remove_filter(state, ifindex, record, filter);
	return 0;
}

static bool has_interfaces(const struct state *state)
{
	return map_keys(state->ports, &(__u32){ 0 }, sizeof(__u32), 1);
}

void filters_remove_loopback(struct state *state)
{
	if (state->settings.loopback_filter && !state_check_namespace(state))
		shared_filter_remove(state, WEIR_LOOPBACK, state->settings.loopback_filter);
	state->settings.loopback_filter = 0;
}

int filters_renew_loopback(const struct state *state)
{
	const __u32 handle = state->settings.loopback_filter;

	return handle ? shared_filter_add(state, WEIR_LOOPBACK, handle) : 0;
}

/* A setting that sends frames to the filters goes off before they go, and on after they come. */
static int sync_all(struct state *state, unsigned int merge_port)
{
	struct weir_config *settings = &state->settings;
	enum weir_relay_mode needed = WEIR_RELAY_NONE;
	struct weir_port record;
	int err;

	for_each_attached(ifindex, state)
		if (!map_get(state->ports, ifindex, &record))
			needed = MAX(needed, record.needs_relay);
	if (!merge_port)
		settings->merge_port = 0;
	if (!needed)
		settings->relay = WEIR_RELAY_NONE;
	if (!has_interfaces(state))
		filters_remove_loopback(state);
	err = state_save_settings(state);
	for_each_attached(ifindex, state) {
		err = err ?: map_get(state->ports, ifindex, &record);
		if (err)
			break;
		err = sync_filter(state, ifindex, &record, &relay,
				  needed || merge_port || settings->watch ||
					  settings->loopback_filter);
		err = err ?: sync_filter(state, ifindex, &record, &watch, settings->watch);
		if (!err && lacks_batch(state, ifindex, &record))
			err = add_batch(state, ifindex, &record);
		map_set(state->ports, ifindex, &record);
	}
	if (err)
		return err;
	settings->merge_port = merge_port;
	settings->relay = needed;
	return state_save_settings(state);
}

int filters_sync(struct state *state)
{
	return sync_all(state, state->settings.merge_port) ?: filters_keep_first(state, NULL);
}

/* Only XDP's results are merged. Without GRO they would not be, and then XDP sends them faster. */
static bool can_merge(const struct state *state)
{
	struct iface iface;
	bool any = false;

	for_each_attached(ifindex, state) {
		if (port_aggregates_at_tc(state, ifindex) || iface_by_index(ifindex, &iface))
			continue;
		if (!iface_has_gro(&iface))
			return false;
		any = true;
	}
	return any;
}

int filters_set_merge_port(struct state *state, unsigned int port)
{
	char reason[ERROR_LEN];
	int err;

	port = port && can_merge(state) ? port : 0;
	err = state->settings.merge_port == port ? 0 : sync_all(state, port);
	if (!err || !port)
		return err;
	memcpy(reason, last_error(), sizeof(reason));
	sync_all(state, 0);
	return fail(-err, "results are fanned out one by one, which is slower: %s", reason);
}

int filters_set_watch(struct state *state, bool on)
{
	if (state->settings.watch == on)
		return 0;
	/* Saved first, so that whoever undoes a failure here knows to take the filters off. */
	state->settings.watch = on;
	return state_save_settings(state) ?: filters_sync(state);
}

int filters_set_loopback(struct state *state, unsigned int port)
{
	char reason[ERROR_LEN];
	int err;

	port = has_interfaces(state) ? port : 0;
	if (!port == !state->settings.loopback_filter)
		return filters_renew_loopback(state);
	if (!port) {
		filters_remove_loopback(state);
		return filters_sync(state);
	}
	/* The handle is saved first, so that a detach finds whatever a kill leaves. */
	state->settings.loopback_filter = shared_filter_handle(state, WEIR_LOOPBACK, port);
	err = filters_sync(state) ?: filters_renew_loopback(state);
	if (!err)
		return 0;
	memcpy(reason, last_error(), sizeof(reason));
	filters_remove_loopback(state);
	filters_sync(state);
	return fail(-err, "ranks on this host cannot join: %s", reason);
}

bool filter_is_missing(const struct state *state, __u32 ifindex)
{
	const struct weir_config *settings = &state->settings;
	struct weir_port record = { 0 };
	struct iface iface;
	bool missing;

	map_get(state->ports, ifindex, &record);
	if (record.at_tc)
		return false;
	missing = (settings->relay || settings->merge_port || settings->watch ||
		   settings->loopback_filter) &&
		  !tc_find(state, ifindex, &relay);
	missing |= settings->watch && !tc_find(state, ifindex, &watch);
	missing |= lacks_batch(state, ifindex, &record);
	return missing && !iface_by_index(ifindex, &iface);
}

int filters_repair(struct state *state)
{
	for_each_attached(ifindex, state)
		if (filter_is_missing(state, ifindex))
			return filters_sync(state);
	return 0;
}

/* A filter that the box may have, with the pinned program for it. That is negative if it has none.
 */
struct own_filter {
	struct filter filter;
	int program;
};

#define OWN_FILTERS 3

/* Returns a descriptor for weir_batch, which the caller closes afterwards. */
static int list_own(const struct state *state, __u32 ifindex, struct own_filter *own)
{
	const int program = programs_have_batch(state) ? programs_open_batch(state) : -1;

	own[0] = (struct own_filter){ batch, program };
	own[1] = (struct own_filter){ relay, state->relay_prog };
	own[2] = (struct own_filter){ watch, state->watch_prog };
	if (ifindex == WEIR_LOOPBACK || state->settings.temporary)
		own[0].filter.handle = state->settings.loopback_filter;
	for (int i = 0; i < OWN_FILTERS; i++)
		tc_announce(own[i].program);
	return program;
}

bool filters_find_ahead(const struct state *state, __u32 ifindex, struct tc_entry *other)
{
	struct own_filter own[OWN_FILTERS];
	int program = list_own(state, ifindex, own);
	bool found = false;

	for (int i = 0; i < OWN_FILTERS && !found; i++)
		found = tc_find_ahead(ifindex, own[i].filter.side, own[i].program, other);
	close_fd(&program);
	return found;
}

static int keep_first_on(const struct state *state, __u32 ifindex, const struct logger *notes)
{
	struct own_filter own[OWN_FILTERS];
	int program = list_own(state, ifindex, own), err = 0;
	char name[IF_NAMESIZE];
	struct tc_entry other;

	for (int i = 0; i < OWN_FILTERS && !err; i++) {
		if (!tc_find_ahead(ifindex, own[i].filter.side, own[i].program, &other))
			continue;
		err = tc_move_first(state, ifindex, &own[i].filter, own[i].program);
		if (!err)
			logger_say(notes, "%s: moved %s ahead of another tool's TC program, id %u",
				   if_indextoname(ifindex, name) ?: "?", own[i].filter.name,
				   other.prog_id);
	}
	close_fd(&program);
	return err;
}

int filters_keep_first(const struct state *state, const struct logger *notes)
{
	int err = state->settings.loopback_filter ? keep_first_on(state, WEIR_LOOPBACK, notes) : 0;

	for_each_attached(ifindex, state)
		err = err ?: keep_first_on(state, ifindex, notes);
	return err;
}
