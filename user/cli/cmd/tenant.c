// SPDX-License-Identifier: MIT
/* weir tenant */
#include "cli/cmd/job_options.h"
#include "control/job/jobs.h"
#include "control/job/pool.h"
#include "control/job/tenants.h"

static void describe_tenant(const struct weir_tenant *tenant, json_object *row)
{
	put_text(row, "name", tenant->name);
	put_number(row, "ranks", tenant->max_ranks);
	put_number(row, "jobs", tenant->jobs);
	put_number(row, "slots", tenant->slots);
	put_number(row, "expire_ms", tenant->expire_ms);
}

int describe_tenants(const struct state *state, json_object *list)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = tenants_read(state, tenants) ?: jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_TENANTS && !err; i++) {
		const struct weir_tenant *tenant = &tenants[i];
		json_object *row;

		if (!tenant->name[0])
			continue;
		row = list_object(list);
		describe_tenant(tenant, row);
		put_text(row, "parent",
			 tenant->parent.port ? endpoint_text(&tenant->parent).text : "");
		put_number(row, "quorum", tenant->quorum);
		put_number(row, "deadline_us", tenant->deadline_us);
		put_number(row, "jobs_held", jobs_of_tenant(jobs, i + 1));
		put_number(row, "slots_held",
			   (uint64_t)pool_use(jobs, i + 1).held * WEIR_PAGE_SLOTS);
	}
	return err;
}

int tenant_from_args(const struct args *args, struct weir_tenant *tenant)
{
	struct weir_job terms = { 0 };
	int err = job_terms_from_args(args, &terms);

	*tenant = (struct weir_tenant){ .max_ranks = terms.max_ranks,
					.lease_ms = terms.lease_ms,
					.quorum = terms.quorum,
					.deadline_us = terms.deadline_us,
					.parent = terms.parent,
					.jobs = TENANT_DEFAULT_JOBS,
					.slots = TENANT_DEFAULT_SLOTS,
					.expire_ms = TENANT_DEFAULT_EXPIRE_MS };
	if (!err)
		err = as_usage(
			name_copy(tenant->name, sizeof(tenant->name), args->words[0], "tenant"));
	err = err ?: arg_number(args, "jobs", 1, WEIR_MAX_JOBS, &tenant->jobs);
	err = err ?: arg_number(args, "slots", WEIR_PAGE_SLOTS, WEIR_MAX_SLOTS, &tenant->slots);
	if (!err && tenant->slots % WEIR_PAGE_SLOTS)
		return fail_usage("a tenant's --slots takes a multiple of %d", WEIR_PAGE_SLOTS);
	return err ?: arg_long_time(args, "expire", &tenant->expire_ms);
}

static int add(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	struct weir_tenant tenant;
	struct key key;
	int err = tenant_from_args(args, &tenant);

	describe_tenant(&tenant, result);
	err = err ?: obtain_key(args, &key, result);
	err = err ?: state_open(&state, STATE_WRITE);
	err = err ?: tenant_add(&state, &tenant, &key);
	if (err < 0)
		return err;
	note_if_no_controller(&state, result);
	return 0;
}

static int list(const struct args *args, json_object *result)
{
	scoped_state state;

	(void)args;
	return state_open(&state, STATE_READ) ?:
						describe_tenants(&state, put_list(result, "tenants"));
}

static int del(const struct args *args, json_object *result)
{
	scoped_state state;
	int err = state_open(&state, STATE_WRITE) ?: auth_init();

	put_text(result, "deleted", args->words[0]);
	return err ?: tenant_delete(&state, args->words[0]);
}

const struct command tenant_commands[] = {
	{
		.name = "tenant add",
		.usage = "TENANT --ranks N [--key-file FILE | --key KEY]",
		.summary = "Let the holders of a key make their own jobs",
		.details = "Workers make a job by joining one named TENANT/ANYTHING with the tenant's key.\n"
			   "Given no key, this makes one and prints it once.",
		.words = { 1, 1 },
		.options = {
			JOB_TERMS_OPTIONS,
			{ "jobs", "N", "the most jobs and subsets at a time (default 64)", 0 },
			{ "slots", "N", "the most that they hold together (default 1024)", 0 },
			{ "expire", "TIME", "a job is deleted this long after its last run (default 5min)", 0 },
		},
		.run = add,
	},
	{ .name = "tenant list", .usage = "", .summary = "List the tenants", .run = list },
	{
		.name = "tenant del",
		.usage = "TENANT",
		.summary = "Delete a tenant and its jobs, failing their ranks' calls",
		.words = { 1, 1 },
		.run = del,
	},
	{ 0 },
};
