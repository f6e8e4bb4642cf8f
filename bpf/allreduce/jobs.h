/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps that say who is in which job. */
#pragma once

#include "net/base.h"

MAP(weir_jobs, ARRAY, __u32, struct weir_job, WEIR_MAX_JOBS);
MAP(weir_job_keys, ARRAY, __u32, struct weir_job_key, WEIR_MAX_JOBS);
MAP(weir_job_counts, PERCPU_ARRAY, __u32, struct weir_job_counters, WEIR_MAX_JOBS);
MAP(weir_members, ARRAY, __u32, struct weir_member, WEIR_MAX_JOBS *WEIR_MAX_RANKS);
MAP(weir_presence, ARRAY, __u32, struct weir_presence, WEIR_MAX_JOBS *WEIR_MAX_RANKS);
/* Only user space uses these, and the keys. They are declared here to be pinned with the rest. */
MAP(weir_parked, ARRAY, __u32, struct weir_parking, WEIR_MAX_JOBS);
MAP(weir_tenants, ARRAY, __u32, struct weir_tenant, WEIR_MAX_TENANTS);
MAP(weir_tenant_key, ARRAY, __u32, struct weir_job_key, WEIR_MAX_TENANTS);
MAP(weir_refusals, ARRAY, __u32, struct weir_refused_joins, 1);

static __always_inline __u32 member_index(__u32 job, __u32 seat)
{
	return job * WEIR_MAX_RANKS + seat;
}
