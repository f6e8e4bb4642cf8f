// SPDX-License-Identifier: MIT
/*
 * Checks whether each service can answer. The box's own record of a queue's health may be old or
 * empty when there is no traffic or no controller, so this probes the queues itself, and weighs the
 * outcome against that record.
 */
#include <sodium.h>

#include "common/auth.h"
#include "control/datapath/firewall.h"
#include "control/datapath/listeners.h"
#include "control/datapath/route.h"
#include "control/service/health.h"
#include "control/service/probes.h"
#include "control/service/queue_names.h"
#include "control/slow_path/slow_path.h"
#include "control/state/folders.h"
#include "control/state/map.h"
#include "doctor/doctor.h"
#include "outlook.h"

#define CHECK_NAME "service"
#define ROUNDS	   4
#define ROUND_NS   (300 * NS_PER_MS)
/* A queue that has answered before is suspect after so many failures in a row. */
#define LONG_RUN 64
/* If a service can still answer, at most so many of its bad queues get a finding each. */
#define NAMED_QUEUES 8

struct survey {
	const struct findings *findings;
	const struct state *state;
	struct probe_sockets sockets;
	struct weir_board before, after;
	struct probe probes[WEIR_MAX_QUEUES]; /* with no protocol where there is none to send */
	enum probe_outcome outcomes[WEIR_MAX_QUEUES];
	bool has_controller;
};

/* Either its server is broken, or its clients ask only for what fails. */
static bool only_fails(const struct weir_outlook *outlook)
{
	return outlook->failures >= (outlook->successes ? LONG_RUN : WEIR_FEWEST_FAILURES);
}

static void aim_probes(void *context, const struct service *service)
{
	struct survey *survey = context;

	for_each_queue(i, service) {
		struct probe probe;

		if (service->queues[i].state != WEIR_QUEUE_ACTIVE ||
		    !probe_aim(&probe, &service->config, &service->queues[i]))
			continue;
		probe.id = randombytes_random();
		/* To tell those apart, ask a resolver to look up the root: if it can, it works. */
		probe.recurse = probe.protocol == WEIR_PROTOCOL_DNS &&
				only_fails(&survey->before.queues[i]);
		survey->probes[i] = probe;
	}
}

static bool is_pending(const struct survey *survey, unsigned int queue)
{
	return survey->probes[queue].protocol && !survey->outcomes[queue];
}

static bool is_raw(const struct survey *survey, unsigned int queue)
{
	return survey->probes[queue].protocol == WEIR_PROTOCOL_RAW;
}

/* Returns when the time is up, or when every probe has its outcome. */
static void listen_for(struct survey *survey, uint64_t ns)
{
	const uint64_t deadline = now_ns() + ns;
	struct probe_echo echo;

	for (uint64_t now; (now = now_ns()) < deadline;) {
		bool came = probe_receive(&survey->sockets, &echo), pending = false;

		for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
			if (came && is_pending(survey, i))
				survey->outcomes[i] = probe_read(&survey->probes[i], &echo);
			pending |= is_pending(survey, i);
		}
		if (!pending)
			return;
		if (!came)
			probe_sockets_wait(&survey->sockets, deadline - now);
	}
}

/* A raw server ignores probes, and only a closed port gives an answer. So it is asked only once. */
static void probe_queues(struct survey *survey)
{
	for (int round = 0; round < ROUNDS; round++) {
		bool sent = false;

		for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
			if (!is_pending(survey, i) || (round && is_raw(survey, i)))
				continue;
			if (probe_send(&survey->sockets, &survey->probes[i]))
				sent = true;
			else
				survey->probes[i].protocol = WEIR_PROTOCOL_NONE;
		}
		if (sent)
			listen_for(survey, ROUND_NS);
	}
}

static bool shares_host(const struct survey *survey, unsigned int one, unsigned int other)
{
	return addr_equal(&survey->probes[one].path.peer.addr,
			  &survey->probes[other].path.peer.addr);
}

/* Whether the queue is the last with no outcome of a host that has reported a closed port. */
static bool is_last_pending_of_host(const struct survey *survey, unsigned int queue)
{
	bool refused = false;

	if (!is_pending(survey, queue) || !is_raw(survey, queue))
		return false;
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
		if (!shares_host(survey, queue, i))
			continue;
		if (i > queue && is_pending(survey, i) && is_raw(survey, i))
			return false;
		refused |= survey->outcomes[i] == PROBE_REFUSED ||
			   weir_is_out(&survey->before.queues[i], now_ns());
	}
	return refused;
}

/*
 * A host limits how often it sends ICMP errors, so it reports only a few closed ports at once, and
 * the others look open. One of those is therefore asked again once the limit allows. If it is
 * closed too, the whole server is taken to be gone.
 */
static void probe_past_icmp_limit(struct survey *survey)
{
	bool chosen[WEIR_MAX_QUEUES], any = false;

	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
		chosen[i] = is_last_pending_of_host(survey, i);
		any |= chosen[i];
	}
	if (!any)
		return;
	listen_for(survey, ICMP_INTERVAL_NS);
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (chosen[i])
			probe_send(&survey->sockets, &survey->probes[i]);
	listen_for(survey, ROUND_NS);
	for (unsigned int last = 0; last < WEIR_MAX_QUEUES; last++) {
		if (!chosen[last] || survey->outcomes[last] != PROBE_REFUSED)
			continue;
		/*
		 * Only the consecutive ports that end with it, since another server's may be open.
		 */
		for (unsigned int i = last; i-- && is_pending(survey, i) &&
					    shares_host(survey, i, last) &&
					    survey->probes[i].path.peer.port + last ==
						    survey->probes[last].path.peer.port + i;)
			survey->outcomes[i] = PROBE_REFUSED;
	}
}

/* Weighs a probe's outcome against known, which is the health by the box's own records. */
static enum health judge_health(const struct survey *survey, unsigned int queue, enum health known)
{
	const struct weir_outlook *outlook = &survey->after.queues[queue];
	enum probe_outcome outcome = survey->outcomes[queue];
	/* It serves requests, and the running controller has had no answer to a probe from it. */
	bool ignores_probes = survey->has_controller && outlook->successes &&
			      now_ns() >= outlook->probed_until_ns;

	if (!survey->probes[queue].protocol ||
	    outlook->successes != survey->before.queues[queue].successes)
		return known;
	if (outcome == PROBE_REFUSED)
		return HEALTH_REFUSING;
	if (outcome == PROBE_UNREACHABLE)
		return HEALTH_SILENT;
	if (survey->probes[queue].recurse && outcome != PROBE_ANSWERED)
		return outcome ? HEALTH_FAILING : HEALTH_SILENT;
	if (outcome == PROBE_FAILED)
		return ignores_probes ? known : HEALTH_FAILING;
	if (outcome == PROBE_UNANSWERED)
		return is_raw(survey, queue) || ignores_probes || !health_answers(known) ?
			       known :
			       HEALTH_SILENT;
	return known == HEALTH_FAILING || outlook->strikes >= WEIR_MAX_STRIKES ? known : HEALTH_OK;
}

static void check_controller_need(void *context, const struct service *service)
{
	struct survey *survey = context;
	const struct check check = { survey->findings, CHECK_NAME, service->config.name };
	const char *need = slow_path_need(service);

	if (need)
		found_failure(&check, fix_here("weir serve &"),
			      "the service '%s' cannot answer without 'weir serve': %s",
			      service->config.name, need);
}

static bool check_address(const struct survey *survey, const struct check *check,
			  const struct weir_service *config)
{
	const struct address_text addr = addr_text(&config->listen.addr);

	if (config->shared)
		return true;
	if (!route_is_local(&config->listen.addr))
		found_failure(
			check, fix_here("ip address add %s dev IFACE", addr.text),
			"the service '%s' cannot answer: its address %s is absent from this host",
			config->name, addr.text);
	else if (config->address_absent && !survey->has_controller)
		found_failure(
			check, fix_here("weir serve &"),
			"the service '%s' cannot answer: its address %s was absent, and only the controller takes it up again",
			config->name, addr.text);
	else
		return true;
	return false;
}

/*
 * Probes meet this host's firewall with other ports than clients' requests, or over lo, so a
 * firewall may silence them alone.
 */
static const char *firewall_hint(const struct service *service, bool silent)
{
	return silent && firewall_find(service->state) == FIREWALL_PRESENT ?
		       ". If the server runs, have this host's firewall accept lo and established flows, for probes" :
		       "";
}

static void report_no_queue(const struct check *check, const struct service *service,
			    const enum health *healths)
{
	const struct fix add = fix_here("weir backend add %s ADDR:PORT", service->config.name);
	const struct phrase cause = last_cause();
	bool any_in_use = false, any_silent = false;

	for_each_queue(i, service) {
		any_in_use |= service->queues[i].state == WEIR_QUEUE_ACTIVE;
		any_silent |= healths[i] == HEALTH_SILENT;
	}
	if (any_in_use)
		found_failure(check, add, "%s; mend its servers, or else add another%s", cause.text,
			      firewall_hint(service, any_silent));
	else if (listeners_has_socket(&service->config.listen))
		found_warning(check, add, "%s, so a socket of this host gets its requests",
			      cause.text);
	else
		found_failure(check, add, "%s", cause.text);
}

static void report_queues(const struct check *check, const struct service *service,
			  const enum health *healths)
{
	unsigned int troubled = 0;

	for_each_queue(i, service) {
		const struct address_text name = queue_text(&service->queues[i]);

		if (service->queues[i].state != WEIR_QUEUE_ACTIVE || health_answers(healths[i]) ||
		    ++troubled > NAMED_QUEUES)
			continue;
		found_warning(
			check,
			fix_here("weir backend drain %s %s", service->config.name,
				 shell_word(name.text).text),
			"the queue %s of the service '%s' is %s: it %s; mend its server, or else take it out%s",
			name.text, service->config.name, health_word(healths[i]),
			health_meaning(healths[i]),
			firewall_hint(service, healths[i] == HEALTH_SILENT));
	}
	if (troubled > NAMED_QUEUES)
		found_warning(check, fix_here("weir backend list %s", service->config.name),
			      "%u more queues of the service '%s' cannot answer",
			      troubled - NAMED_QUEUES, service->config.name);
	if (!troubled)
		found_ok(check, "the service '%s' can answer", service->config.name);
}

static void check_service(void *context, const struct service *service)
{
	struct survey *survey = context;
	const struct check check = { survey->findings, CHECK_NAME, service->config.name };
	bool sound = check_address(survey, &check, &service->config);
	enum health healths[WEIR_MAX_QUEUES];

	if (!survey->has_controller && slow_path_need(service)) {
		check_controller_need(survey, service);
		sound = false;
	}
	health_judge(service, &survey->after, now_ns(), healths);
	for_each_queue(i, service) {
		healths[i] = judge_health(survey, i, healths[i]);
		if (service->queues[i].stale && health_answers(healths[i]))
			healths[i] = HEALTH_STALE;
	}
	if (health_check_queues(service, healths))
		report_no_queue(&check, service, healths);
	else if (sound)
		report_queues(&check, service, healths);
}

static int run_survey(struct survey *survey)
{
	const struct state *state = survey->state;
	int err = auth_init() ?: map_get(state->board, 0, &survey->before);

	err = err ?: services_visit(survey->state, aim_probes, survey);
	if (err)
		return err;
	state_unlock(state);
	probe_queues(survey);
	probe_past_icmp_limit(survey);
	return map_get(state->board, 0, &survey->after) ?:
		       services_visit(survey->state, check_service, survey);
}

int examine_services(const struct findings *findings, const struct state *state)
{
	struct survey survey = { .findings = findings,
				 .state = state,
				 .has_controller = state_has_controller(state) };
	int err = probe_sockets_open(&survey.sockets) ?: run_survey(&survey);

	probe_sockets_close(&survey.sockets);
	return err;
}

int examine_controller_need(const struct findings *findings, const struct state *state)
{
	struct survey survey = { .findings = findings, .state = state };

	return state_has_controller(state) ?
		       0 :
		       services_visit(survey.state, check_controller_need, &survey);
}
