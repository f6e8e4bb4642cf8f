// SPDX-License-Identifier: MIT
#include "control/daemon/path_watch.h"

#include <linux/if_link.h>

#include "control/attach/faults.h"
#include "control/attach/modes.h"

/*
 * A way is broken once 7 in 8 of at least so many samples were fetched again. Random loss of 30%
 * does that less than once in 10^12 tries. A link that fails loses all that is in flight at once,
 * but no more samples are taken until the retries get through. So they must span several checks.
 */
#define LEAST_SAMPLES 48
#define LEAST_CHECKS  4
/* A driver also refuses frames for a moment while it is set up anew, so it must do so twice. */
#define REFUSAL_MEMORY_NS (60 * NS_PER_S)

/* Adds the samples since the last check. The latest may have yet to be fetched. */
static bool is_broken(struct suspicion *way, __u64 sampled, __u64 fetched)
{
	way->sampled += sampled;
	way->fetched += fetched;
	way->checks += sampled > 0;
	if (way->sampled < LEAST_SAMPLES)
		return false;
	if (way->fetched < way->sampled / 2)
		*way = (struct suspicion){ 0 };
	if (way->checks < LEAST_CHECKS)
		return false;
	sampled = way->sampled;
	fetched = way->fetched;
	*way = (struct suspicion){ 0 };
	return fetched >= sampled - sampled / 8;
}

static __u32 weigh_evidence(struct watched_port *port, const struct weir_evidence *evidence)
{
	static const enum weir_fault of_way[WEIR_WAYS] = {
		[WEIR_WAY_BROADCAST] = WEIR_FAULT_LOST_COPIES, [WEIR_WAY_BATCH] = WEIR_FAULT_MISCUT
	};
	const struct weir_evidence *before = &port->evidence;
	__u32 faults = evidence->hidden > before->hidden ? WEIR_FAULT_HIDDEN : 0;

	if (evidence->refused > before->refused) {
		if (port->refused_ns && now_ns() < port->refused_ns + REFUSAL_MEMORY_NS)
			faults |= WEIR_FAULT_REFUSED;
		port->refused_ns = now_ns();
	}
	for (int way = 0; way < WEIR_WAYS; way++)
		if (is_broken(&port->ways[way], evidence->sampled[way] - before->sampled[way],
			      evidence->fetched[way] - before->fetched[way]))
			faults |= of_way[way];
	return faults;
}

/* It too must say the same twice, for the same reason as with refusals. */
static __u32 ask_driver(struct watched_port *port, const struct iface *iface)
{
	const __u32 before = port->read_faults;

	port->read_faults = faults_in_sending(iface);
	return port->read_faults & before;
}

/* Leaves out the faults that the interface's path already does without. */
static __u32 keep_new(__u32 faults, const struct weir_port *record)
{
	/* Something may have turned the device's setting on again. */
	faults &= ~record->faults | WEIR_FAULT_MISCUT;
	if (record->needs_relay == WEIR_RELAY_ALL)
		faults &= ~WEIR_FAULTS_IN_SENDING;
	if (record->at_tc || record->offload_prog_id)
		faults &= WEIR_FAULT_MISCUT;
	return faults;
}

/* Finds the faults that are new. What was counted while the link came or went proves nothing. */
static __u32 find_faults(struct watched_port *port, const struct weir_evidence *evidence,
			 const struct weir_port *record, const struct iface *iface,
			 bool asks_driver)
{
	__u32 faults = 0;

	if (!iface->carrier || iface->carrier_changes != port->carrier_changes ||
	    record->faults != port->faults) {
		*port = (struct watched_port){ .ifindex = iface->index,
					       .faults = record->faults,
					       .carrier_changes = iface->carrier_changes };
	} else {
		faults = weigh_evidence(port, evidence);
		if (asks_driver && iface->xdp == XDP_ATTACHED_DRV &&
		    record->needs_relay != WEIR_RELAY_ALL && !record->at_tc)
			faults |= ask_driver(port, iface);
	}
	port->evidence = *evidence;
	return keep_new(faults, record);
}

static void log_faults(const struct logger *logger, const struct weir_port *record,
		       const struct iface *iface, __u32 faults)
{
	for_each_fault(fault, faults) {
		if (fault->flag == WEIR_FAULT_HIDDEN && record->forced_mode)
			logger_say(
				logger,
				"interface %s has the fault %s: %s. Its mode is forced, so it stays, and services get no requests there; see 'weir doctor'",
				iface->name, fault->word, fault->cause);
		else
			logger_say(logger, "interface %s has the fault %s: %s, so %s", iface->name,
				   fault->word, fault->cause, fault->path);
	}
}

static bool needs_other_mode(const struct weir_port *record, const struct iface *iface,
			     __u32 faults)
{
	return (faults & WEIR_FAULT_HIDDEN) && !record->forced_mode &&
	       iface->xdp == XDP_ATTACHED_DRV;
}

static int check_port(struct path_watch *watch, struct watched_port *port, struct state *state,
		      bool asks_driver, const struct logger *logger)
{
	struct weir_evidence evidence;
	struct weir_port record;
	struct iface iface;
	__u32 faults;
	int err = map_sum_cpus(state->evidence, port->ifindex, &evidence, sizeof(evidence));

	if (err == -ENOENT)
		return map_zero_cpus(state->evidence, port->ifindex, sizeof(evidence));
	if (err || (!asks_driver && !memcmp(&evidence, &port->evidence, sizeof(evidence))) ||
	    map_get(state->ports, port->ifindex, &record) || iface_by_index(port->ifindex, &iface))
		return err;
	faults = find_faults(port, &evidence, &record, &iface, asks_driver);
	if ((faults & WEIR_FAULT_MISCUT) && !iface_cuts_batches(&iface)) {
		faults &= ~WEIR_FAULT_MISCUT;
		logger_say(
			port->told_no_path ? NULL : logger,
			"results that leave %s in batches arrive only by retries, though the kernel cuts them; look for what drops bursts on the way to its workers",
			iface.name);
		port->told_no_path = true;
	}
	if (!faults)
		return 0;
	err = modes_avoid(state, &iface, faults);
	if (err)
		return fail(-err, "interface %s has the fault %s, and cannot leave its path: %s",
			    iface.name, faults_words(faults).text, last_error());
	log_faults(logger, &record, &iface, faults);
	watch->mode_is_due |= needs_other_mode(&record, &iface, faults);
	return 0;
}

/* Starts afresh whenever the interfaces change, which is rare and only delays a verdict. */
static int follow_interfaces(struct path_watch *watch, const struct state *state)
{
	struct index_set attached;
	bool same;
	int err = 0;

	attached.count = map_indexes(state->ports, attached.at);
	same = attached.count == watch->count;
	for (__u32 i = 0; i < attached.count && same; i++)
		same = watch->ports[i].ifindex == attached.at[i];
	if (same)
		return 0;
	for_each_key(ifindex, state->evidence)
		err = err ?: map_unset(state->evidence, ifindex);
	watch->count = attached.count;
	for (__u32 i = 0; i < attached.count; i++) {
		struct weir_port record = { 0 };
		struct iface iface;

		iface_by_index(attached.at[i], &iface);
		map_get(state->ports, attached.at[i], &record);
		/* An earlier controller may have ended before the mode was changed. */
		watch->mode_is_due |= needs_other_mode(&record, &iface, record.faults);
		watch->ports[i] = (struct watched_port){ .ifindex = attached.at[i],
							 .faults = record.faults,
							 .carrier_changes = iface.carrier_changes };
	}
	return err;
}

int path_watch_check(struct path_watch *watch, struct state *state, bool asks_drivers,
		     const struct logger *logger)
{
	int err = follow_interfaces(watch, state);

	/* One interface's failure must not hide another's faults. */
	for (unsigned int i = 0; i < watch->count; i++)
		err = check_port(watch, &watch->ports[i], state, asks_drivers, logger) ?: err;
	return err;
}
