// SPDX-License-Identifier: MIT
#include "control/service/health.h"

#include <stdio.h>

#include "control/service/queue_names.h"
#include "control/state/map.h"
#include "control/sys/iface.h"
#include "outlook.h"

/* Longer than a resolver takes to give up on a name. */
#define LONG_SILENCE_NS (10 * NS_PER_S)
/* One strike may be a lost reply or a stall. By the second, the queue has also failed a test. */
#define SURE_STRIKES 2

#define HEALTH_WORD(constant, word, meaning)	#word,
#define HEALTH_MEANING(constant, word, meaning) meaning,

const char *health_word(enum health health)
{
	static const char *const words[] = { HEALTHS(HEALTH_WORD) };

	return words[health];
}

const char *health_meaning(enum health health)
{
	static const char *const meanings[] = { HEALTHS(HEALTH_MEANING) };

	return meanings[health];
}

/* What the service's other queues show. A queue is slow or failing only compared with them. */
struct comparison {
	const struct weir_outlook *least_failing;
	bool has_normal_pace;
};

static struct comparison compare(const struct weir_plan *plan, const struct weir_board *board,
				 uint64_t now)
{
	struct comparison found = { 0 };

	for (unsigned int i = 0; i < plan->count; i++) {
		const struct weir_outlook *queue = &board->queues[plan->order[i]];

		if (!queue->successes || weir_is_out(queue, now))
			continue;
		found.has_normal_pace |= !queue->slowness;
		if (!found.least_failing ||
		    queue->failure_share < found.least_failing->failure_share)
			found.least_failing = queue;
	}
	return found;
}

/* A late reply alone is no silence where probes can tell, or where late replies are usual. */
static bool ignores_requests(const struct weir_outlook *queue, uint64_t now, __u32 round_trip_ns)
{
	if (queue->strikes >= WEIR_MAX_STRIKES)
		return true;
	if (now < queue->probed_until_ns || !weir_is_silent(queue, now, round_trip_ns))
		return false;
	return !queue->may_recurse || weir_silence_ns(queue, now, round_trip_ns) > LONG_SILENCE_NS;
}

static enum health judge(const struct weir_outlook *queue, bool stale,
			 const struct comparison *others, uint64_t now, __u32 round_trip_ns)
{
	if (weir_is_out(queue, now) && queue->trouble == WEIR_TROUBLE_FAILING)
		return HEALTH_FAILING;
	if (weir_is_out(queue, now))
		return queue->trouble == WEIR_TROUBLE_REFUSING ? HEALTH_REFUSING : HEALTH_SILENT;
	if (ignores_requests(queue, now, round_trip_ns))
		return HEALTH_SILENT;
	if (stale)
		return HEALTH_STALE;
	/* Only trials count, since its own clients may have asked for what fails anywhere. */
	if (others->least_failing &&
	    weir_is_beyond_chance(queue->trials, others->least_failing->failure_share))
		return HEALTH_FAILING;
	return queue->slowness && others->has_normal_pace ? HEALTH_SLOW : HEALTH_OK;
}

void health_judge(const struct service *service, const struct weir_board *board, uint64_t now,
		  enum health *healths)
{
	const struct comparison others = compare(&service->plan, board, now);

	for_each_queue(i, service)
		healths[i] = judge(&board->queues[i], service->queues[i].stale, &others, now,
				   service->plan.round_trip_ns);
}

bool health_is_doubtful(enum health health, const struct weir_outlook *outlook, uint64_t now)
{
	if (health != HEALTH_SILENT || weir_is_out(outlook, now))
		return false;
	/* A server that has never answered may not be meant to. */
	return outlook->strikes < SURE_STRIKES || !outlook->successes ||
	       now > outlook->reply_due_ns + LONG_SILENCE_NS;
}

static bool is_reachable(const struct state *state, const struct weir_queue *queue)
{
	struct weir_port record;
	struct iface iface;

	return queue->kind != WEIR_QUEUE_REMOTE ||
	       (!map_get(state->ports, queue->path.ifindex, &record) &&
		!iface_by_index(queue->path.ifindex, &iface) && iface.running);
}

/* Beside the healths, what keeps a queue from answering. */
enum {
	OBSTACLE_UNRESOLVED = HEALTH_KINDS,
	OBSTACLE_UNREACHABLE,
	OBSTACLES
};

static unsigned int obstacle_of(const struct service *service, const struct weir_queue *queue,
				enum health health)
{
	if (queue->kind == WEIR_QUEUE_REMOTE && !queue->path.ifindex)
		return OBSTACLE_UNRESOLVED;
	return is_reachable(service->state, queue) ? health : OBSTACLE_UNREACHABLE;
}

static void describe_obstacle(FILE *text, unsigned int obstacle, const struct weir_queue *first,
			      unsigned int count)
{
	fprintf(text, "%s%s", ftell(text) ? ", and " : "", queue_text(first).text);
	if (count > 1)
		fprintf(text, ", like %u more,", count - 1);
	if (obstacle == OBSTACLE_UNRESOLVED)
		fputs(" is unresolved (the box knows no way to it)", text);
	else if (obstacle == OBSTACLE_UNREACHABLE)
		fputs(" is unreachable (its interface is down or detached)", text);
	else
		fprintf(text, " is %s (it %s)", health_word(obstacle), health_meaning(obstacle));
}

int health_check_queues(const struct service *service, const enum health *healths)
{
	unsigned int counts[OBSTACLES] = { 0 }, firsts[OBSTACLES] = { 0 }, queues = 0;
	char why[ERROR_LEN] = "";
	FILE *text;

	for_each_queue(i, service) {
		unsigned int obstacle;

		queues++;
		if (service->queues[i].state != WEIR_QUEUE_ACTIVE)
			continue;
		obstacle = obstacle_of(service, &service->queues[i], healths[i]);
		if (obstacle < HEALTH_KINDS && health_answers(obstacle))
			return 0;
		if (!counts[obstacle]++)
			firsts[obstacle] = i;
	}
	text = fmemopen(why, sizeof(why) - 1, "w");
	if (!text)
		return fail(ENOMEM, "out of memory");
	for (unsigned int obstacle = 0; obstacle < OBSTACLES; obstacle++)
		if (counts[obstacle])
			describe_obstacle(text, obstacle, &service->queues[firsts[obstacle]],
					  counts[obstacle]);
	if (!ftell(text))
		fputs(queues ? "all are drained" : "it has no backend", text);
	fclose(text);
	return fail(EHOSTUNREACH, "the service '%s' has no queue that can answer: %s",
		    service->config.name, why);
}

int health_check_service(const struct service *service)
{
	enum health healths[WEIR_MAX_QUEUES];
	struct weir_board board;
	int err = map_get(service->state->board, 0, &board);
	uint64_t now = now_ns();

	if (err)
		return err;
	health_judge(service, &board, now, healths);
	for_each_queue(i, service)
		if (health_is_doubtful(healths[i], &board.queues[i], now))
			healths[i] = HEALTH_OK;
	return health_check_queues(service, healths);
}
