/* SPDX-License-Identifier: MIT */
/*
 * The records of jobs, tenants and services, as the maps hold them. The code that changes them is
 * in job/ and service/. Reading them is here, because the layers below those need it too.
 */
#pragma once

#include "common/combinations.h"
#include "control/state/state.h"
#include "join.h"

#define JOB_DEFAULT_SLOTS    1024
#define JOB_USUAL_SLOTS	     (1 + WEIR_USUAL_WINDOW)
#define JOB_MAX_SUBSETS	     128
#define JOB_MAX_LAUNCHES     8 /* that gather at a time */
#define JOB_MIN_SLOTS	     2 /* one for openings, and one for data */
#define JOB_DEFAULT_LEASE_MS 60000

/* Each of these reads all the entries of its map, used or not. */
int jobs_read(const struct state *state, struct weir_job *jobs);
int tenants_read(const struct state *state, struct weir_tenant *tenants);
int services_read(const struct state *state, struct weir_service *configs);

/* A tenant counts as a job here, since its workers may make one at any time. */
bool jobs_exist(const struct state *state);
bool services_exist(const struct state *state);
/* Whether the interface is attached, and in tc mode. */
bool port_is_at_tc(const struct state *state, __u32 ifindex);
/* Whether weir_batch adds all that arrives there: in tc mode, or behind XDP in generic mode. */
bool port_aggregates_at_tc(const struct state *state, __u32 ifindex);

/*
 * Besides the job's own entry, others may belong to it, and have its name and key. Each lasts for
 * one run: that of a subset of its ranks, or of a launch that gathers while the job is in use.
 */
static inline bool job_belongs_to(const struct weir_job *job, __u32 owner)
{
	return job->state != WEIR_JOB_UNUSED && job->subset && job->owner == owner;
}

static inline bool job_is_launch(const struct weir_job *job)
{
	return job->subset == WEIR_NO_SUBSET;
}

static inline bool job_is_subset(const struct weir_job *job)
{
	return job->subset && !job_is_launch(job);
}

static inline bool job_is_launch_of(const struct weir_job *job, __u32 owner)
{
	return job_belongs_to(job, owner) && job_is_launch(job);
}

static inline bool job_is_subset_of(const struct weir_job *job, __u32 owner)
{
	return job_belongs_to(job, owner) && job_is_subset(job);
}

static inline bool job_is_flow_of(const struct weir_job *job, __u32 owner)
{
	return job_belongs_to(job, owner) && job->is_flow;
}

/* The features that the job's run must do without. Some show only once it has started. */
static inline unsigned int job_ruled_out(const struct weir_job *job)
{
	return features_ruled_out((struct features_used){
		job->max_ranks, job->parent.port ? WEIR_SHAPE_TREE : job->shape, job->stripes,
		weir_run_quorum(job), job_is_subset(job) });
}

/* A working copy of a job's entry and of its members. Changes take effect when they are saved. */
struct run {
	const struct state *state;
	__u32 index;
	struct weir_job job;
	struct weir_member members[WEIR_MAX_RANKS];
	struct weir_presence presence[WEIR_MAX_RANKS];
};

int run_load(struct run *run, const struct state *state, __u32 index);
int run_save_member(const struct run *run, unsigned int seat);
int run_save_job(const struct run *run);

/* A working copy of all that the maps hold about one service. */
struct service {
	const struct state *state;
	__u32 index;
	struct weir_service config;
	struct weir_plan plan;
	struct weir_queue queues[WEIR_MAX_QUEUES]; /* every service's */
};

int service_load(struct service *service, const struct state *state, __u32 index);
/* Each service has two entries in weir_plans. This is the one that its config points to. */
__u32 service_plan_index(const struct service *service);
/* Whether some service shares the address with other boxes. */
bool services_share(const struct state *state, const struct weir_addr *addr);

static inline bool service_owns(const struct service *service, unsigned int queue)
{
	return service->queues[queue].state != WEIR_QUEUE_UNUSED &&
	       service->queues[queue].service == service->index;
}

#define for_each_queue(index, service)                                      \
	for (unsigned int(index) = 0; (index) < WEIR_MAX_QUEUES; (index)++) \
		if (service_owns(service, index))

bool service_load_next(struct service *service, const struct state *state, __u32 *next, int *err);

/* Loads each service in turn, for as long as err is 0. A failure to load one sets it. */
#define for_each_service(service, state, err) \
	for (__u32 next_ = 0; !(err) && service_load_next(service, state, &next_, &(err));)

/* Copies a name that the user gave into a record's field, or fails with what is wrong with it. */
int name_copy(char *field, size_t size, const char *name, const char *noun);
