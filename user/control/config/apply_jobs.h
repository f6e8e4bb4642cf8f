/* SPDX-License-Identifier: MIT */
/* Bringing the jobs and tenants from one configuration to another. */
#pragma once

#include "control/config/config.h"

/* Whether only limits differ, which a run outlasts. If not, it is deleted and added anew. */
bool job_can_become(const struct config_job *job, const struct config_job *wanted);
bool tenant_can_become(const struct config_tenant *tenant, const struct config_tenant *wanted);

/* Changes only those that are in use, or else only the idle and the new ones. */
int apply_jobs(const struct state *state, const struct config *from, const struct config *to,
	       bool in_use);
