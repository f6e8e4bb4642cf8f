// SPDX-License-Identifier: MIT
#include "control/config/config.h"

#include <sodium.h>

#include "control/attach/interfaces.h"

int config_new(struct config **config)
{
	*config = calloc(1, sizeof(**config));
	return *config ? auth_init() : fail(ENOMEM, "out of memory");
}

void config_free(struct config **config)
{
	if (*config) {
		sodium_memzero((*config)->tenants, sizeof((*config)->tenants));
		sodium_memzero((*config)->jobs, sizeof((*config)->jobs));
	}
	free(*config);
	*config = NULL;
}

/* An interface that is gone, or has lost the program, is not attached. */
static int read_interfaces(struct config *config, const struct state *state)
{
	struct interface_status statuses[WEIR_MAX_PORTS];
	int count = interfaces_list(state, statuses);

	for (int i = 0; i < count; i++) {
		struct config_interface *entry = &config->interfaces[config->interface_count];

		if (!statuses[i].hook.prog_id)
			continue;
		memcpy(entry->name, statuses[i].iface.name, sizeof(entry->name));
		entry->index = statuses[i].iface.index;
		entry->mode = statuses[i].record.forced_mode;
		entry->mode_in_use = statuses[i].hook.mode;
		config->interface_count++;
	}
	return MIN(count, 0);
}

static int read_tenants(struct config *config, const struct state *state)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = tenants_read(state, tenants) ?: jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_TENANTS && !err; i++) {
		struct config_tenant *entry = &config->tenants[config->tenant_count];

		if (!tenants[i].name[0])
			continue;
		*entry = (struct config_tenant){ tenants[i], .key.given = true, .index = i };
		for (__u32 job = 0; job < WEIR_MAX_JOBS; job++)
			entry->in_use |= jobs[job].tenant == i + 1 && jobs[job].members;
		err = map_get(state->tenant_key, i, entry->key.key.digest);
		config->tenant_count++;
	}
	return err;
}

static int read_jobs(struct config *config, const struct state *state)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		struct config_job *entry = &config->jobs[config->job_count];

		if (jobs[i].state == WEIR_JOB_UNUSED || jobs[i].subset || jobs[i].tenant)
			continue;
		entry->job = jobs[i];
		entry->key.given = true;
		entry->in_use = jobs[i].members;
		for (__u32 other = 0; other < WEIR_MAX_JOBS; other++)
			entry->in_use |= job_is_subset_of(&jobs[other], i);
		err = map_get(state->job_keys, i, entry->key.key.digest);
		config->job_count++;
	}
	return err;
}

int config_read(struct config **config, const struct state *state)
{
	int err = config_new(config);
	struct service service;

	if (err || !state->present)
		return err;
	err = state_check_namespace(state);
	err = err ?: read_interfaces(*config, state);
	err = err ?: read_tenants(*config, state);
	err = err ?: read_jobs(*config, state);
	for_each_service(&service, state, err)
		(*config)->services[(*config)->service_count++].service = service;
	return err;
}

const struct config_interface *config_interface(const struct config *config, __u32 index)
{
	config_each(entry, config, interface)
		if (entry->index == index)
			return entry;
	return NULL;
}

const struct config_tenant *config_tenant(const struct config *config, const char *name)
{
	config_each(entry, config, tenant)
		if (!strcmp(entry->tenant.name, name))
			return entry;
	return NULL;
}

const struct config_job *config_job(const struct config *config, const char *name)
{
	config_each(entry, config, job)
		if (!strcmp(entry->job.name, name))
			return entry;
	return NULL;
}

const struct service *config_service(const struct config *config, const char *name)
{
	config_each(entry, config, service)
		if (!strcmp(entry->service.config.name, name))
			return &entry->service;
	return NULL;
}

static bool holds(const struct service *service, const struct weir_endpoint *endpoint)
{
	if (!addr_equal(&service->config.listen.addr, &endpoint->addr))
		return false;
	for_each_queue(i, service)
		if (endpoint_equal(&service->queues[i].path.peer, endpoint))
			return true;
	return service->config.listen.port == endpoint->port;
}

const struct service *config_holder(const struct config *config,
				    const struct weir_endpoint *endpoint,
				    const struct service *except)
{
	config_each(entry, config, service)
		if (&entry->service != except && holds(&entry->service, endpoint))
			return &entry->service;
	return NULL;
}

int config_at_line(unsigned int line, int err)
{
	return err < 0 && line ? fail(-err, "line %u: %s", line, last_error()) : err;
}
