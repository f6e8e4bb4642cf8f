// SPDX-License-Identifier: MIT
/* Checks whether a box's links can carry its jobs faster than a ring would. */
#include <math.h>
#include <stdio.h>

#include "common/ranks.h"
#include "control/job/jobs.h"
#include "doctor/doctor.h"
#include "plan/allreduce/predict.h"

#define CHECK_NAME "bandwidth"
/* In a fix. For more, the planner is the better help. */
#define MOST_BOXES_NAMED 8

struct links {
	const struct findings *findings;
	const struct interface_status *interfaces;
	int count;
	double worker_rate;
	const char *guess; /* what to add to a warning if that rate is only assumed */
	unsigned int mtu;
	double rates[WEIR_MAX_PORTS];
	double flows[WEIR_MAX_PORTS]; /* the running jobs' load, in units of a worker's link */
};

static int interface_of(const struct links *links, const struct weir_path *path)
{
	for (int i = 0; i < links->count; i++)
		if (path->ifindex && links->interfaces[i].iface.index == path->ifindex)
			return i;
	return -1;
}

/* Fills in the interface of each of a run's members and of its parent, and returns how many. */
static int list_flows(const struct links *links, const struct run *run, int *used)
{
	int count = 0;

	for_each_rank(seat, run->job.members) {
		used[count] = interface_of(links, &run->members[seat].path);
		count += used[count] >= 0;
	}
	used[count] = interface_of(links, &run->job.uplink.path);
	return count + (used[count] >= 0);
}

static void add_flows(struct links *links, const struct run *run)
{
	int used[WEIR_MAX_RANKS + 1], count = list_flows(links, run, used);

	for (int i = 0; i < count; i++)
		links->flows[used[i]] += 1.0 / MAX(run->job.stripes, 1);
}

/* The share of their own links' rate that a running job's members get on its busiest interface. */
static double running_share(const struct links *links, const struct run *run)
{
	int used[WEIR_MAX_RANKS + 1], count = list_flows(links, run, used);
	double share = INFINITY;

	for (int i = 0; i < count; i++)
		share = fmin(share,
			     links->rates[used[i]] / (links->flows[used[i]] * links->worker_rate));
	return share;
}

/* The same for an idle job, at its best: with its hosts spread over all the interfaces. */
static double idle_share(const struct links *links, unsigned int hosts)
{
	double total = 0;

	for (int i = 0; i < links->count; i++)
		total += links->rates[i];
	return total / (hosts * links->worker_rate);
}

static struct fix fix_stripes(double stripes)
{
	struct fix fix = fix_on("the workers", "export WEIR_ADDR=BOX1");

	if (stripes > MOST_BOXES_NAMED)
		return fix_here("weir plan allreduce CLUSTER_FILE");
	for (int box = 2; box <= stripes; box++)
		fix = fix_on(fix.on, "%s,BOX%d", fix.command, box);
	return fix;
}

static void check_job(const struct links *links, const struct run *run)
{
	const struct weir_job *job = &run->job;
	const struct check check = { links->findings, CHECK_NAME, job->name };
	bool running = job->state == WEIR_JOB_RUNNING;
	unsigned int members =
		running ? __builtin_popcountll(job->members) : MIN(job->max_ranks, WEIR_MAX_RANKS);
	/* A ring would go round all of a tree's hosts. */
	const struct cluster cluster = { .hosts = job->shape == WEIR_SHAPE_TREE ? job->size :
										  members,
					 .mtu = links->mtu };
	double share = running ? running_share(links, run) : idle_share(links, members);
	double gain = predict_gain(&cluster, share);
	struct phrase demand;

	snprintf(demand.text, sizeof(demand.text), "job %s's %u %s at %g Gbit/s", job->name,
		 members,
		 running ? "members need" : "ranks would need, each on a host of its own and",
		 links->worker_rate / 1e9);
	if (share >= 1)
		found_ok(&check, "the box has the bandwidth that %s", demand.text);
	else if (gain >= 1 || cluster.hosts < 2)
		found_ok(&check,
			 "the box has %.0f%% of the bandwidth that %s, and no ring is faster",
			 100 * share, demand.text);
	else
		found_warning(
			&check, fix_stripes(ceil(MAX(job->stripes, 1) / share)),
			"the box has %.0f%% of the bandwidth that %s, so unless the hosts add too, as under 'weir run', a ring is %.1f times as fast; add links or boxes%s",
			100 * share, demand.text, 1 / gain, links->guess);
}

/* Reads the interfaces' rates and MTU. Returns false if the links cannot be judged. */
static bool measure(struct links *links)
{
	double fastest = 0;

	for (int i = 0; i < links->count; i++) {
		const struct iface *iface = &links->interfaces[i].iface;

		if (!links->interfaces[i].hook.prog_id || !iface->carrier)
			continue;
		links->rates[i] = (double)iface_rate(iface);
		if (!links->rates[i]) {
			not_checked(&((struct check){ links->findings, CHECK_NAME, iface->name }),
				    NO_FIX, "the driver of %s does not say how fast it is",
				    iface->name);
			return false;
		}
		fastest = fmax(fastest, links->rates[i]);
		links->mtu = MAX(links->mtu, iface->mtu);
	}
	links->guess = links->worker_rate ? "" : ", or give the workers' real --worker-rate";
	links->worker_rate = links->worker_rate ?: fastest;
	return fastest;
}

int examine_bandwidth(const struct findings *findings, const struct state *state,
		      const struct interface_status *interfaces, int count, uint64_t worker_rate)
{
	struct links links = { .findings = findings,
			       .interfaces = interfaces,
			       .count = count,
			       .worker_rate = (double)worker_rate };
	struct run run;
	int err = 0;

	if (!jobs_exist(state) || !measure(&links))
		return 0;
	/* Subsets are left out, since their ranks use the same links as their jobs'. */
	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		err = run_load(&run, state, i);
		if (!err && run.job.state == WEIR_JOB_RUNNING && !run.job.subset)
			add_flows(&links, &run);
	}
	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		err = run_load(&run, state, i);
		if (!err && run.job.state != WEIR_JOB_UNUSED && !run.job.subset)
			check_job(&links, &run);
	}
	return err;
}
