// SPDX-License-Identifier: MIT
#include "control/drain.h"
#include "control/datapath/filters.h"

#include "control/service/health.h"
#include "control/service/queues.h"
#include "control/sys/iface.h"

#define POLL_MS 50

/* When each service was last seen to get a request. */
struct arrivals {
	__u64 requests[WEIR_MAX_SERVICES];
	uint64_t seen_ns[WEIR_MAX_SERVICES];
};

int drain_set(struct state *state, bool draining)
{
	state->settings.draining = draining;
	return state_save_settings(state);
}

/* Reads the map, because the state's own copy of the settings is good only under the lock. */
static int is_draining(const struct state *state)
{
	struct weir_config settings;

	return map_get(state->config, 0, &settings) ?: settings.draining != 0;
}

/* One that is up is enough: where each host has its own, some are down whenever a host is. */
static int check_interfaces(const struct state *state)
{
	struct iface iface;

	for_each_attached(ifindex, state)
		if (!iface_by_index(ifindex, &iface) && iface.running &&
		    (port_is_at_tc(state, ifindex) ? filters_find_batch(state, ifindex) :
						     iface.xdp))
			return 0;
	return fail(ENETDOWN, "no attached interface is up");
}

/* Fails only if all services are dead, lest one take away the traffic of the others or of jobs. */
static int check_any_service(const struct state *state)
{
	struct service service;
	int err = 0, dead = 0;

	for_each_service(&service, state, err) {
		if (!service.plan.count)
			continue;
		dead = health_check_service(&service);
		if (!dead)
			return 0;
	}
	return err ?: jobs_exist(state) ? 0 : dead;
}

int drain_check_ready(const struct state *state, const char *name)
{
	int err = is_draining(state);
	struct service service;

	if (err > 0)
		return fail(EBUSY, "the box is draining");
	err = err ?: check_interfaces(state);
	if (err || !name)
		return err ?: check_any_service(state);
	return service_find(&service, state, name) ?: health_check_service(&service);
}

static int note_arrivals(const struct state *state, __u32 index, struct arrivals *arrivals)
{
	struct weir_service_totals totals;
	int err = map_get(state->totals, index, &totals);
	__u64 requests = 0;

	for (size_t type = 0; type < WEIR_MAX_TYPES && !err; type++)
		requests += totals.types[type].requests;
	if (requests != arrivals->requests[index] || !arrivals->seen_ns[index])
		arrivals->seen_ns[index] = now_ns();
	arrivals->requests[index] = requests;
	return err;
}

/* This and the next two checks fail with -EBUSY while the box still has work. */
static int check_arrivals(const struct state *state, const struct weir_service *services,
			  struct arrivals *arrivals, uint64_t quiet_ns)
{
	const uint64_t start = now_ns();
	int latest = -1;

	for (int i = 0; i < WEIR_MAX_SERVICES; i++) {
		int err = services[i].protocol ? note_arrivals(state, i, arrivals) : 0;

		if (err)
			return err;
		if (services[i].protocol &&
		    (latest < 0 || arrivals->seen_ns[i] > arrivals->seen_ns[latest]))
			latest = i;
	}
	if (latest < 0 || arrivals->seen_ns[latest] + quiet_ns <= start)
		return 0;
	return fail(EBUSY, "requests still come for the service '%s'", services[latest].name);
}

static int check_replies(const struct state *state, const struct weir_service *services)
{
	struct weir_queue queues[WEIR_MAX_QUEUES];
	int err = map_get_range(state->queues, 0, WEIR_MAX_QUEUES, queues);

	for (unsigned int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		int due = queues[i].state == WEIR_QUEUE_UNUSED ? 0 : queue_outstanding(state, i);

		if (due > 0)
			return fail(EBUSY, "%s has yet to answer for the service '%s'",
				    queue_text(&queues[i]).text, services[queues[i].service].name);
		/* It may just have been deleted. */
		err = due == -ENOENT ? 0 : due;
	}
	return err;
}

static int check_jobs(const struct state *state)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (size_t i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (jobs[i].members)
			return fail(EBUSY, "the job '%s' is running", jobs[i].name);
	return err;
}

static int check_idle(const struct state *state, struct arrivals *arrivals, uint64_t quiet_ns)
{
	struct weir_service services[WEIR_MAX_SERVICES];
	int err = is_draining(state);

	if (!err)
		return fail(ECANCELED, "'weir undrain' has put the box back into use");
	err = MIN(err, 0) ?: services_read(state, services);
	err = err ?: check_arrivals(state, services, arrivals, quiet_ns);
	err = err ?: check_jobs(state);
	return err ?: check_replies(state, services);
}

int drain_wait(const struct state *state, uint64_t quiet_ns, uint64_t patience_ns)
{
	struct arrivals arrivals = { 0 };
	uint64_t deadline;
	int err;

	state_unlock(state);
	err = check_idle(state, &arrivals, quiet_ns);
	deadline = now_ns() + patience_ns;
	for (bool last = false; err == -EBUSY && !last;) {
		sleep_ms(POLL_MS);
		last = now_ns() >= deadline;
		err = check_idle(state, &arrivals, quiet_ns);
	}
	if (err == -EBUSY)
		return fail(ETIMEDOUT, "the box goes on draining, but is not idle yet: %s",
			    last_error());
	return err;
}
