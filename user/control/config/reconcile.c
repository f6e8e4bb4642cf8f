// SPDX-License-Identifier: MIT
#include "control/config/reconcile.h"

#include <signal.h>

#include "control/config/apply_jobs.h"
#include "control/config/apply_service.h"
#include "control/config/validate.h"
#include "control/open.h"

static bool is_attached(const struct config *config, const struct config_interface *entry)
{
	const struct config_interface *old = config_interface(config, entry->index);

	return old && old->mode == entry->mode;
}

static int attach(struct state *state, const struct config *from, const struct config *to,
		  const struct logger *notes)
{
	int err = 0;

	config_each(entry, to, interface) {
		const struct config_interface *old = config_interface(from, entry->index);
		const char *name = entry->name;

		if (err || is_attached(from, entry))
			continue;
		if (old && !modes_can_change(old->mode_in_use, entry->mode))
			err = interfaces_detach(state, &name, 1);
		err = err   ?:
			      interfaces_attach(state, &name, 1, &entry->mode, to->service_count,
						notes);
		err = config_at_line(entry->line, err);
	}
	return err;
}

static int detach(struct state *state, const struct config *from, const struct config *to)
{
	int err = 0;

	config_each(old, from, interface)
		if (!config_interface(to, old->index))
			err = err ?: interfaces_detach(state, &(const char *){ old->name }, 1);
	return err;
}

/* The other configuration's service of that name, if the one can turn into the other. */
static const struct service *counterpart(const struct config *other, const struct service *service)
{
	const struct service *found = config_service(other, service->config.name);

	return found && service_can_become(service, found) ? found : NULL;
}

static bool has_room_for_both(const struct config *from, const struct config *to)
{
	unsigned int count = 0;

	config_each(entry, to, service)
		for_each_queue(i, &entry->service)
			count++;
	config_each(old, from, service) {
		const struct service *wanted = counterpart(to, &old->service);

		for_each_queue(i, &old->service)
			count += wanted && !service_has_queue(wanted, &old->service.queues[i]);
	}
	return count <= WEIR_MAX_QUEUES;
}

static bool gives_up_a_wanted_port(const struct service *old, const struct service *wanted,
				   const struct config *to)
{
	for_each_queue(i, old) {
		const struct weir_queue *queue = &old->queues[i];

		if (weir_is_local(queue->kind) && !service_has_queue(wanted, queue) &&
		    config_holder(to, &queue->path.peer, NULL))
			return true;
	}
	return false;
}

static int delete_unwanted_queues(const struct state *state, const struct service *wanted)
{
	struct service service;

	return service_find(&service, state, wanted->config.name) ?:
		       service_delete_unwanted(&service, wanted);
}

/*
 * Deletes the services that cannot stay. Unwanted queues go on serving until the new ones take
 * over, unless those need their ports or their entries.
 */
static int remove_obstacles(const struct state *state, const struct config *from,
			    const struct config *to)
{
	bool has_room = has_room_for_both(from, to);
	struct service service;
	int err = 0;

	config_each(old, from, service) {
		const struct service *wanted = counterpart(to, &old->service);

		if (!wanted)
			err = service_load(&service, state, old->service.index) ?:
				      service_delete(&service);
		else if (!has_room || gives_up_a_wanted_port(&old->service, wanted, to))
			err = delete_unwanted_queues(state, wanted);
		if (err)
			return err;
	}
	return err;
}

static int put_service(const struct state *state, const struct config *from,
		       const struct service *wanted)
{
	struct service service;
	int err = counterpart(from, wanted) ? service_find(&service, state, wanted->config.name) :
					      service_add(&service, state, &wanted->config);

	return err ?: apply_service(&service, wanted);
}

static int put_services(struct state *state, const struct config *from, const struct config *to,
			const struct logger *notes)
{
	int err;

	if (!from->service_count && !to->service_count)
		return 0;
	err = modes_before_services(state, to->service_count, notes);
	err = err ?: remove_obstacles(state, from, to);
	config_each(entry, to, service)
		err = err ?: config_at_line(entry->line, put_service(state, from, &entry->service));
	return modes_after_services(state, err, notes);
}

/* What cannot be undone comes last: taking away queues with their counts, and ending runs. */
static int apply_rest(struct state *state, const struct config *from, const struct config *to,
		      const struct logger *notes)
{
	int err = put_services(state, from, to, notes);

	err = err ?: apply_jobs(state, from, to, false);
	config_each(entry, to, service)
		err = err ?: delete_unwanted_queues(state, &entry->service);
	err = err ?: detach(state, from, to);
	return err ?: apply_jobs(state, from, to, true);
}

static int restore(struct state *state, const struct config *before)
{
	scoped_config *now = NULL;
	/* The step that failed may have left what a killed one would. */
	int err = state_unsettle(state, WEIR_UNSETTLED_MAPS) ?: state_repair(state);

	err = err ?: config_read(&now, state);
	err = err ?: attach(state, now, before, NULL);
	return err ?: apply_rest(state, now, before, NULL);
}

static int undo(struct state *state, const struct config *before, bool had_state, int err)
{
	char reason[ERROR_LEN];

	memcpy(reason, last_error(), sizeof(reason));
	if (state->present && (had_state ? restore(state, before) : interfaces_detach_all(state)))
		return fail(
			-err,
			"%s. Undoing the rest failed too, so 'weir showconf' shows a mixture: %s",
			reason, last_error());
	return fail(-err, "%s", reason);
}

static bool is_all_attached(const struct state *state, const struct config *present,
			    const struct config *wanted)
{
	config_each(entry, wanted, interface)
		if (!is_attached(present, entry))
			return false;
	return state->present;
}

int reconcile_check(const struct state *state, const struct config *present, struct config *wanted,
		    const struct logger *notes)
{
	int err = validate_config(state, present, wanted);

	if (err || !is_all_attached(state, present, wanted))
		return err;
	return validate_queues(state, present, wanted, notes);
}

int reconcile(struct state *state, const struct config *present, struct config *wanted,
	      const struct logger *notes)
{
	bool had_state = state->present, checked = is_all_attached(state, present, wanted);
	sigset_t signals, usual;
	int err;

	/* Signals wait until the end, so that none can leave half of the file applied. */
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, &usual);
	err = attach(state, present, wanted, notes);
	err = err ?: checked ? 0 : validate_queues(state, present, wanted, notes);
	err = err ?: apply_rest(state, present, wanted, notes);
	if (err)
		err = undo(state, present, had_state, err);
	sigprocmask(SIG_SETMASK, &usual, NULL);
	return err;
}
