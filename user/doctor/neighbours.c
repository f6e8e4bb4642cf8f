// SPDX-License-Identifier: MIT
/* Checks that a box has a route, and a next hop that answers, to each server, member and parent. */
#include <stdio.h>

#include "common/ranks.h"
#include "control/datapath/route.h"
#include "control/job/jobs.h"
#include "control/service/services.h"
#include "control/state/folders.h"
#include "doctor/doctor.h"

#define CHECK_NAME "neighbours"

struct survey {
	const struct findings *findings;
	const struct state *state;
	unsigned int peers, troubled;
};

struct peer {
	const char *role, *owner; /* "a server of service", and its name */
	struct weir_path path;	  /* as the maps have it */
	struct fix removal;	  /* takes a server out of its service; empty for other peers */
};

static void report_silence(const struct check *check, const struct peer *peer,
			   const struct route_report *route)
{
	bool removable = peer->removal.command[0];

	found_failure(check,
		      removable ? peer->removal :
				  fix_here("ip neigh replace %s lladdr MAC dev %s",
					   addr_text(&route->next_hop).text,
					   shell_word(route->iface).text),
		      "%s is %s %s, but %s; bring it up, or else %s", check->subject, peer->role,
		      peer->owner, last_error(),
		      removable ? "take the server out" : "give its MAC address");
}

static struct fix fix_route(const struct peer *peer, const struct route_report *route)
{
	if (route->unattached[0])
		return fix_here("weir attach %s", shell_word(route->unattached).text);
	if (!route->routed)
		return fix_here("ip route add %s via GATEWAY",
				addr_text(&peer->path.peer.addr).text);
	return peer->removal;
}

static void check_peer(struct survey *survey, const struct peer *peer)
{
	const struct address_text addr = addr_text(&peer->path.peer.addr);
	const struct check check = { survey->findings, CHECK_NAME, addr.text };
	/* A server needs its path now, but a parent's is looked up only when a run starts. */
	bool pathless = !peer->path.ifindex && peer->removal.command[0];
	struct route_report route;
	int err = route_inspect(survey->state, &peer->path, &route);

	survey->peers++;
	/* The kernel forgets a neighbour that only XDP sends to, which is no fault. */
	if (!pathless && (!err || (err == -EAGAIN && !route.silent && peer->path.ifindex)))
		return;
	survey->troubled++;
	if (err && err != -EAGAIN)
		found_failure(&check, fix_route(peer, &route), "%s is %s %s, but %s", addr.text,
			      peer->role, peer->owner, last_error());
	else if (route.silent)
		report_silence(&check, peer, &route);
	else if (pathless && !state_has_controller(survey->state))
		found_failure(&check, fix_here("weir serve &"),
			      "%s is %s %s, and only the controller can find the way to it",
			      addr.text, peer->role, peer->owner);
	else
		not_checked(&check, fix_here("ping -c 1 %s", addr.text),
			    "%s is %s %s, and has not been looked up yet", addr.text, peer->role,
			    peer->owner);
}

static bool is_remote(const struct service *service, unsigned int queue)
{
	return queue < WEIR_MAX_QUEUES && service_owns(service, queue) &&
	       service->queues[queue].kind == WEIR_QUEUE_REMOTE;
}

/* Returns the last queue, from this one on, that one range ADDR:PORT-PORT can name. */
static unsigned int last_of_server(const struct service *service, unsigned int queue)
{
	struct weir_endpoint next = service->queues[queue].path.peer;

	for (next.port++; is_remote(service, queue + 1) &&
			  endpoint_equal(&service->queues[queue + 1].path.peer, &next);
	     next.port++)
		queue++;
	return queue;
}

static void check_servers(void *context, const struct service *service)
{
	struct survey *survey = context;

	for (unsigned int first = 0, last; first < WEIR_MAX_QUEUES; first = last + 1) {
		const struct weir_path *path = &service->queues[first].path;

		last = first;
		if (!is_remote(service, first))
			continue;
		last = last_of_server(service, first);
		check_peer(
			survey,
			&(struct peer){ "a server of service", service->config.name, *path,
					fix_here("weir backend del %s %s-%u", service->config.name,
						 shell_word(endpoint_text(&path->peer).text).text,
						 service->queues[last].path.peer.port) });
	}
}

static void check_run(struct survey *survey, const struct run *run)
{
	const struct weir_job *job = &run->job;
	struct peer peer = { .role = "the parent of job", .owner = job->name };

	peer.path =
		job->uplink.nonce ? job->uplink.path : (struct weir_path){ .peer = job->parent };
	if (job->parent.port)
		check_peer(survey, &peer);
	peer.role = "a member of job";
	for_each_rank(seat, run_live_seats(run)) {
		peer.path = run->members[seat].path;
		if (!peer.path.is_local)
			check_peer(survey, &peer);
	}
}

int examine_neighbours(const struct findings *findings, const struct state *state)
{
	const struct check check = { findings, CHECK_NAME, NULL };
	struct survey survey = { findings, state, 0, 0 };
	int err = services_visit(survey.state, check_servers, &survey);
	struct run run;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		err = run_load(&run, state, i);
		if (!err && run.job.state != WEIR_JOB_UNUSED && !run.job.subset)
			check_run(&survey, &run);
	}
	if (!err && !survey.troubled)
		found_ok(&check, "there is a way to every server, member and parent: %u in all",
			 survey.peers);
	return err;
}
