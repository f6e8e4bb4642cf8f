/* SPDX-License-Identifier: MIT */
/*
 * Applying a configuration. A struct config is all that an operator sets up, as a plain value. One,
 * present, is read from the state; another, wanted, is parsed from a file by the command. The
 * modules here turn the first into the second, and touch only what differs.
 *
 *   config         reads the state into a value, and looks things up in one
 *   validate       checks wanted against this host, and fills in what the file leaves open
 *   reconcile      makes the changes in a safe order, and goes back to present if one fails
 *   apply_service  changes one service while it serves
 *   apply_jobs     changes the jobs and tenants, and spares their runs where it can
 *
 * Each thing carries the line at which the file gives it, or 0, so that an error can name it.
 */
#pragma once

#include "common/auth.h"
#include "control/datapath/hook.h"
#include "control/service/services.h"

struct config_interface {
	char name[IF_NAMESIZE];
	__u32 index;
	enum weir_mode mode; /* the forced one */
	bool mode_given; /* if a file gives none, an attached interface keeps the one that it has */
	enum weir_mode mode_in_use; /* only in a value that was read from the state */
	unsigned int line;
};

struct config_key {
	struct key key;
	bool given;
};

struct config_tenant {
	struct weir_tenant tenant;
	struct config_key key;
	__u32 index;
	bool in_use;
	unsigned int line;
};

/* A job that the operator added. The jobs of a tenant are no part of a configuration. */
struct config_job {
	struct weir_job job;
	struct config_key key;
	bool in_use;
	unsigned int line;
};

struct config_service {
	struct service service;
	unsigned int line;
	unsigned int queue_lines[WEIR_MAX_QUEUES];
};

struct config {
	unsigned int interface_count, tenant_count, job_count, service_count;
	struct config_interface interfaces[WEIR_MAX_PORTS];
	struct config_tenant tenants[WEIR_MAX_TENANTS];
	struct config_job jobs[WEIR_MAX_JOBS];
	struct config_service services[WEIR_MAX_SERVICES];
};

#define config_each(item, config, noun)                                \
	for (typeof((config)->noun##s[0]) *(item) = (config)->noun##s; \
	     (item) < (config)->noun##s + (config)->noun##_count; (item)++)

/* Makes an empty one. */
int config_new(struct config **config);
/* Makes one from the state, which may be absent. Free it whether or not this succeeds. */
int config_read(struct config **config, const struct state *state);
void config_free(struct config **config);

#define scoped_config __attribute__((cleanup(config_free))) struct config

/* These give NULL if there is none. */
const struct config_interface *config_interface(const struct config *config, __u32 index);
const struct config_tenant *config_tenant(const struct config *config, const char *name);
const struct config_job *config_job(const struct config *config, const char *name);
const struct service *config_service(const struct config *config, const char *name);
/* The service, other than except, that listens there or has a queue of this host there. */
const struct service *config_holder(const struct config *config,
				    const struct weir_endpoint *endpoint,
				    const struct service *except);

/* Passes err on. If it is a failure, the sentence gets the line put before it. */
int config_at_line(unsigned int line, int err);
