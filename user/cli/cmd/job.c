// SPDX-License-Identifier: MIT
/* weir job */
#include "cli/cmd/job_options.h"
#include "common/ranks.h"
#include "control/job/jobs.h"
#include "control/job/slots.h"
#include "control/state/map.h"

static const char *const state_names[] = {
	[WEIR_JOB_IDLE] = "idle",
	[WEIR_JOB_JOINING] = "joining",
	[WEIR_JOB_RUNNING] = "running",
};

static void describe_quorum(const struct weir_job *job, const struct weir_job_counters *counts,
			    json_object *row)
{
	json_object *late;

	put_number(row, "quorum", weir_run_quorum(job));
	put_number(row, "deadline_us",
		   job->parent.port ? job->uplink.deadline_us : job->deadline_us);
	late = put_list(row, "late");
	for (unsigned int rank = 0; rank < WEIR_MAX_RANKS; rank++) {
		json_object *one;

		if (!counts->late[rank])
			continue;
		one = list_object(late);
		put_number(one, "rank", rank);
		put_number(one, "calls", counts->late[rank]);
	}
}

static void list_features(json_object *list, unsigned int features)
{
	for (unsigned int feature = 1; feature < FEATURE_END; feature <<= 1)
		if (features & feature)
			list_text(list, feature_name(feature));
}

static void list_ranks(json_object *list, uint64_t ranks)
{
	for_each_rank(rank, ranks)
		list_number(list, rank);
}

/*
 * Lists the ranks that those members stand for. The box knows each such rank below 64, and of the
 * higher ones only the member's own.
 */
static void list_seats(json_object *list, const struct run *run, uint64_t seats)
{
	list_ranks(list, run_share(run, seats).low);
	for_each_rank(seat, seats)
		if (run->members[seat].rank >= WEIR_MAX_RANKS)
			list_number(list, run->members[seat].rank);
}

/* Launches that are joining in entries of their own, because another holds the job's entry. */
static int describe_launches(const struct state *state, const struct weir_job *jobs, __u32 owner,
			     json_object *list)
{
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++) {
		struct run run;
		json_object *row;
		uint64_t live;
		int err;

		if (!job_is_launch_of(&jobs[i], owner))
			continue;
		err = run_load(&run, state, i);
		/*
		 * | run.job.state == WEIR_JOB_UNUSED | A caller without the lock may find that the
		 * job has just been deleted.
		 */
		if (err)
			return err;
		live = run_live_seats(&run);
		if (!live)
			continue;
		row = list_object(list);
		put_text(row, "launch", job_launch_text(&run.job).text);
		put_number(row, "joined", run_share(&run, live).count);
		put_number(row, "size", run.job.size);
		put_text(row, "host",
			 addr_text(&run.members[__builtin_ctzll(live)].path.peer.addr).text);
	}
	return 0;
}

static int describe_job(const struct state *state, const struct weir_job *jobs, __u32 index,
			json_object *list)
{
	unsigned int subsets = 0, flows_slots = 0;
	struct weir_job_counters counts;
	struct run run;
	int err = run_load(&run, state, index);
	uint64_t live, expected, awaited = 0;
	json_object *row;

	err = err ?: map_sum_cpus(state->job_counts, index, &counts, sizeof(counts));
	live = run_live_seats(&run);
	if (!err && live && run.job.state == WEIR_JOB_RUNNING)
		err = slots_read_awaited(&run, &awaited);
	/* One who peeks may find it gone. */
	if (err || run.job.state == WEIR_JOB_UNUSED || run.job.subset)
		return err;
	row = list_object(list);
	put_text(row, "name", run.job.name);
	/* With no live member the job is idle, even if the controller has yet to notice. */
	put_text(row, "state",
		 run.job.suspended ? "suspended" :
				     state_names[live ? run.job.state : WEIR_JOB_IDLE]);
	put_text(row, "launch", live ? job_launch_text(&run.job).text : "");
	put_number(row, "ranks", run.job.max_ranks);
	put_number(row, "size", live ? run.job.size : 0);
	/* Other boxes have the rest of a tree's ranks. */
	expected = run.job.parent.port ? run_share(&run, run.job.members).low :
					 all_ranks(run.job.size);
	list_ranks(put_list(row, "absent"), live ? expected & ~run_share(&run, live).low : 0);
	list_seats(put_list(row, "waiting_for"), &run, awaited);
	put_number(row, "members", __builtin_popcountll(live));
	put_text(row, "parent", run.job.parent.port ? endpoint_text(&run.job.parent).text : "");
	describe_quorum(&run.job, &counts, row);
	list_features(put_list(row, "without"), job_ruled_out(&run.job));
	for (__u32 i = 0; i < WEIR_MAX_JOBS; i++) {
		subsets += job_is_subset_of(&jobs[i], index) && !jobs[i].is_flow;
		flows_slots += job_is_flow_of(&jobs[i], index) ? jobs[i].held_slots : 0;
	}
	put_number(row, "subsets", subsets);
	put_number(row, "slots", run.job.slots);
	put_number(row, "held", live ? run.job.held_slots + flows_slots : 0);
	put_number(row, "threads", live ? run.job.threads : 0);
	put_number(row, "window", live ? run.job.window : 0);
	put_number(row, "payload", live ? run.job.payload : 0);
	put_number(row, "calls", counts.calls);
	put_number(row, "bytes", counts.bytes);
	put_number(row, "results", counts.results);
	put_number(row, "retries", counts.retries);
	return describe_launches(state, jobs, index, put_list(row, "other_launches"));
}

int describe_jobs(const struct state *state, json_object *list)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (jobs[i].state != WEIR_JOB_UNUSED && !jobs[i].subset)
			err = describe_job(state, jobs, i, list);
	return err;
}

int job_from_args(const struct args *args, struct weir_job *job)
{
	int err = as_usage(name_copy(job->name, sizeof(job->name), args->words[0], "job"));

	job->slots = JOB_DEFAULT_SLOTS;
	err = err ?: job_terms_from_args(args, job);
	return err ?: arg_number(args, "slots", JOB_MIN_SLOTS, WEIR_MAX_SLOTS, &job->slots);
}

static int add(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	struct weir_job job = { 0 };
	int err = job_from_args(args, &job);
	struct key key;

	put_text(result, "name", job.name);
	put_number(result, "ranks", job.max_ranks);
	put_number(result, "slots", job.slots);
	err = err ?: obtain_key(args, &key, result);
	err = err ?: state_open(&state, STATE_WRITE);
	err = err ?: job_add(&state, &job, &key);
	if (err < 0)
		return err;
	note_if_no_controller(&state, result);
	return 0;
}

static int list(const struct args *args, json_object *result)
{
	scoped_state state;

	(void)args;
	return state_open(&state, STATE_READ) ?: describe_jobs(&state, put_list(result, "jobs"));
}

static int del(const struct args *args, json_object *result)
{
	scoped_state state;
	int err = state_open(&state, STATE_WRITE) ?: auth_init();

	put_text(result, "deleted", args->words[0]);
	return err ?: job_delete(&state, args->words[0]);
}

const struct command job_commands[] = {
	{
		.name = "job add",
		.usage = "JOB --ranks N [--key-file FILE | --key KEY]",
		.summary = "Add an allreduce job",
		.details = "Workers need the job's name and key. Given no key, this makes one and prints it\n"
			   "once. The job can be opened any number of times, with up to N ranks.",
		.words = { 1, 1 },
		.options = {
			JOB_TERMS_OPTIONS,
			{ "slots", "N", "the most that a run may hold (default 1024)", 0 },
		},
		.run = add,
	},
	{
		.name = "job list",
		.usage = "",
		.summary = "List the jobs",
		.details = "RANKS and SLOTS are a job's limits. SIZE is the ranks of its present run,\n"
			   "WINDOW the data slots that a call may use, and HELD those it has now.\n"
			   "THREADS is the fewest that any rank asks for; each needs 128 of SLOTS.\n"
			   "WITHOUT names the features that the job or its run cannot have.\n",
		.run = list,
	},
	{
		.name = "job del",
		.usage = "JOB",
		.summary = "Delete a job, failing its ranks' calls",
		.words = { 1, 1 },
		.run = del,
	},
	{ 0 },
};
