// SPDX-License-Identifier: MIT
#include "control/job/box_facts.h"

#include "control/attach/faults.h"

#define ADD_DROP(name, meaning) facts_add_total(facts, FACT_DROPS #name, counters.drops.name);
#define ADD_COUNT(name)		facts_add_total(facts, FACT_COUNT #name, counters.packets.name)

/* Returns how many runs have a rank that has neither closed nor died. */
static int count_runs(const struct state *state)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs), count = 0;
	struct run run;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		count += jobs[i].state == WEIR_JOB_RUNNING && !run_load(&run, state, i) &&
			 run_live_seats(&run);
	return err ?: count;
}

/* The controller has given up the privileges to ask the kernel, so this goes by the records. */
static void add_path(const struct state *state, __u32 ifindex, struct facts *facts)
{
	const bool is_tc = ifindex == WEIR_LOOPBACK || port_is_at_tc(state, ifindex);
	const bool batches = is_tc || port_aggregates_at_tc(state, ifindex);
	struct weir_port record = { 0 };

	map_get(state->ports, ifindex, &record);
	facts_add(facts, "mode", "%s", is_tc ? "tc" : batches ? "generic" : "native");
	facts_add(facts, "sends_by", "%s",
		  batches || record.needs_relay == WEIR_RELAY_ALL ? "tc" : "xdp");
	facts_add(facts, "results", "%s",
		  batches		     ? "batched" :
		  state->settings.merge_port ? "merged" :
					       "copied");
	facts_add(facts, "faults", "%s", record.faults ? faults_words(record.faults).text : "none");
}

int box_facts_collect(const struct join_io *io, __u32 ifindex, struct facts *facts)
{
	const int runs = count_runs(io->state);
	char interface[IF_NAMESIZE] = "";
	struct weir_counters counters;
	int err = MIN(runs, 0) ?: map_sum_cpus(io->state->counters, 0, &counters, sizeof(counters));

	if (err)
		return err;
	*facts = (struct facts){ 0 };
	if_indextoname(ifindex, interface);
	facts_add_host(facts, io->release, interface);
	add_path(io->state, ifindex, facts);
	facts_add(facts, "runs", "%d", runs);
	ADD_COUNT(requests);
	ADD_COUNT(results);
	ADD_COUNT(batches);
	ADD_COUNT(retries);
	WEIR_DROP_REASONS(ADD_DROP)
	return 0;
}
