// SPDX-License-Identifier: MIT
#include "control/daemon/prober.h"

#include <sodium.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "common/threads.h"
#include "control/service/health.h"
#include "control/service/probes.h"
#include "control/service/queue_names.h"
#include "outlook.h"

#define TICK_NS	  (20 * NS_PER_MS)
#define RELOAD_NS (200 * NS_PER_MS) /* to find new queues, and changes of health to log */
/* A queue is probed this often while it serves no client. */
#define INTERVAL_NS NS_PER_S
#define TIMEOUT_NS  (300 * NS_PER_MS)
/* So many probes in a row, unanswered or failed, take a queue out. */
#define MISSES	   3
#define RENEWAL_NS (WEIR_VERDICT_NS / 4)
/* These keep bursts small, and a flood of datagrams from stopping the clock. */
#define PROBES_PER_TICK 64
#define ECHOES_PER_TICK 1024

/* A queue, as the prober knows it. */
struct target {
	bool exists, can_probe;
	struct probe probe;
	__u32 service, round_trip_ns;
	__u64 secret; /* its service's, which tells that from an earlier one at the same index */
	enum health logged;

	bool waiting; /* for the last probe's answer */
	unsigned int misses;
	uint64_t sent_ns, due_ns, renewed_ns;
	uint64_t icmp_free_ns; /* its host may hold back ICMP errors until then */

	/* Some servers, or their firewalls, let clients' requests through and probes not. */
	bool answers_probes, serves_clients, ignores_probes;
	bool was_serving; /* when the last probe was sent */

	enum weir_trouble_kind trouble;
	__u64 out_until_ns; /* as last seen in its outlook, like the next */
	__u32 successes;
};

struct prober {
	const struct logger *logger;
	struct weir_board *board;
	struct probe_sockets sockets;
	pthread_t thread;
	bool running;
	atomic_bool stopping;
	struct service service; /* each one in turn */
	struct target targets[WEIR_MAX_QUEUES];
	unsigned int end;  /* no target from here on exists */
	unsigned int next; /* to probe, so that all get their turn */
	bool ignores_probes[WEIR_MAX_SERVICES];
};

#define for_each_target(each, prober)                              \
	for (struct target * (each) = (prober)->targets;           \
	     (each) < (prober)->targets + (prober)->end; (each)++) \
		if ((each)->can_probe)

static struct weir_outlook *outlook_of(const struct prober *prober, const struct target *target)
{
	return &prober->board->queues[target - prober->targets];
}

/* If a queue never answers probes, they can show only whether ICMP still reports an error. */
static bool expects_answers(const struct prober *prober, const struct target *target)
{
	return target->probe.protocol != WEIR_PROTOCOL_RAW && !target->ignores_probes &&
	       !prober->ignores_probes[target->service];
}

static void set_trouble(const struct prober *prober, struct target *target,
			enum weir_trouble_kind trouble, uint64_t now)
{
	struct weir_outlook *outlook = outlook_of(prober, target);

	if (!trouble && !target->trouble)
		return;
	target->trouble = trouble;
	weir_note_trouble(outlook, trouble, now);
	target->out_until_ns = outlook->out_until_ns;
}

static bool shares_icmp(const struct target *one, const struct target *other)
{
	return addr_equal(&one->probe.path.peer.addr, &other->probe.path.peer.addr);
}

static void delay_host(struct prober *prober, const struct target *target, uint64_t until)
{
	for_each_target(other, prober)
		if (shares_icmp(target, other))
			other->icmp_free_ns = until;
}

static void note_icmp(struct prober *prober, struct target *target, enum weir_trouble_kind trouble,
		      uint64_t now)
{
	set_trouble(prober, target, trouble, now);
	target->waiting = false;
	target->misses = 0;
	if (!expects_answers(prober, target))
		delay_host(prober, target, now + ICMP_INTERVAL_NS);
}

/* After a miss the next probe goes at once, until enough have missed to take the queue out. */
static void note_miss(struct prober *prober, struct target *target, enum weir_trouble_kind trouble,
		      uint64_t now)
{
	target->waiting = false;
	if (target->was_serving && !target->answers_probes)
		target->ignores_probes = true;
	if (!expects_answers(prober, target)) {
		set_trouble(prober, target, WEIR_TROUBLE_NONE, now);
		return;
	}
	target->misses += target->misses < MISSES;
	if (target->misses < MISSES)
		target->due_ns = now;
	/* A host reports only some of the probes to its closed ports. */
	else if (trouble != WEIR_TROUBLE_SILENT || target->trouble != WEIR_TROUBLE_REFUSING)
		set_trouble(prober, target, trouble, now);
}

static void note_answer(const struct prober *prober, struct target *target, uint64_t now)
{
	outlook_of(prober, target)->probe_answered_ns = now;
	set_trouble(prober, target, WEIR_TROUBLE_NONE, now);
	if (!target->answers_probes)
		target->renewed_ns = 0;
	target->answers_probes = true;
	target->waiting = target->ignores_probes = false;
	target->misses = 0;
	/* The id changes only now, so that a late answer to any earlier probe still counts. */
	target->probe.id = randombytes_random();
}

static void take_echo(struct prober *prober, const struct probe_echo *echo, uint64_t now)
{
	for_each_target(target, prober) {
		if (target->probe.path.peer.port != echo->peer.port || !target->sent_ns)
			continue;
		switch (probe_read(&target->probe, echo)) {
		case PROBE_ANSWERED:
		case PROBE_DECLINED:
			note_answer(prober, target, now);
			break;
		case PROBE_FAILED:
			note_miss(prober, target, WEIR_TROUBLE_FAILING, now);
			break;
		case PROBE_REFUSED:
			note_icmp(prober, target, WEIR_TROUBLE_REFUSING, now);
			break;
		case PROBE_UNREACHABLE:
			note_icmp(prober, target, WEIR_TROUBLE_SILENT, now);
			break;
		case PROBE_UNANSWERED:
			break;
		}
	}
}

/* Takes up what clients' requests have shown since the last look. */
static void follow_outlook(struct prober *prober, struct target *target, uint64_t now)
{
	const struct weir_outlook outlook = *outlook_of(prober, target);

	if (outlook.successes != target->successes) {
		target->successes = outlook.successes;
		target->serves_clients = true;
		target->misses = 0;
		if (target->answers_probes) {
			target->due_ns = now + INTERVAL_NS;
			target->waiting = false;
		}
		if (outlook.out_until_ns == target->out_until_ns)
			set_trouble(prober, target, WEIR_TROUBLE_NONE, now);
	}
	if (outlook_of(prober, target)->out_until_ns == target->out_until_ns)
		return;
	target->out_until_ns = outlook.out_until_ns;
	if (weir_is_out(&outlook, now))
		note_icmp(prober, target, outlook.trouble, now);
	else
		target->trouble = WEIR_TROUBLE_NONE;
}

static void check_timeout(struct prober *prober, struct target *target, uint64_t now)
{
	const struct weir_outlook *outlook = outlook_of(prober, target);

	if (!target->waiting || now < target->sent_ns + TIMEOUT_NS + target->round_trip_ns)
		return;
	/* A probe waits its turn behind requests, which may be long ones. */
	if (!target->trouble && outlook->outstanding &&
	    !weir_silence_ns(outlook, now, target->round_trip_ns))
		target->waiting = false;
	else
		note_miss(prober, target, WEIR_TROUBLE_SILENT, now);
}

/* Verdicts on the board expire, so that a killed controller cannot keep a queue out for good. */
static void renew_verdict(const struct prober *prober, struct target *target, uint64_t now)
{
	if (now < target->renewed_ns + RENEWAL_NS)
		return;
	target->renewed_ns = now;
	set_trouble(prober, target, target->trouble, now);
	if (target->answers_probes && expects_answers(prober, target))
		outlook_of(prober, target)->probed_until_ns = now + WEIR_VERDICT_NS;
}

/* Hosts limit ICMP errors, so the lack of one tells something only if their ports take turns. */
static bool has_icmp_turn(struct prober *prober, const struct target *target, uint64_t now)
{
	if (now < target->icmp_free_ns)
		return false;
	for_each_target(other, prober)
		if (other->trouble && other->sent_ns < target->sent_ns &&
		    shares_icmp(target, other) && !expects_answers(prober, other))
			return false;
	return true;
}

static bool is_due(struct prober *prober, const struct target *target, uint64_t now)
{
	const struct weir_outlook *outlook = outlook_of(prober, target);

	if (target->waiting)
		return false;
	if (!expects_answers(prober, target) && target->trouble)
		return has_icmp_turn(prober, target, now);
	if (target->probe.protocol == WEIR_PROTOCOL_RAW)
		return false;
	/* A reply is overdue, so the queue gets no more requests until it has answered a probe. */
	if (target->answers_probes && !target->trouble && !weir_is_proven_alive(outlook) &&
	    weir_silence_ns(outlook, now, target->round_trip_ns) > WEIR_SILENCE_NS)
		return true;
	return now >= target->due_ns;
}

static void send_probes(struct prober *prober, uint64_t now)
{
	for (unsigned int seen = 0, sent = 0; seen < prober->end && sent < PROBES_PER_TICK;
	     seen++) {
		struct target *target = &prober->targets[prober->next++ % prober->end];

		if (!target->can_probe || !is_due(prober, target, now))
			continue;
		sent++;
		target->was_serving = target->serves_clients;
		target->waiting = probe_send(&prober->sockets, &target->probe);
		target->sent_ns = now;
		target->due_ns = now + INTERVAL_NS;
		/* Nothing could bring back a queue that cannot be probed. */
		if (!target->waiting)
			set_trouble(prober, target, WEIR_TROUBLE_NONE, now);
		else if (target->trouble && !expects_answers(prober, target))
			delay_host(prober, target, now + TIMEOUT_NS);
	}
}

static void update_target(struct prober *prober, unsigned int index)
{
	const struct service *service = &prober->service;
	const struct weir_outlook *outlook = &prober->board->queues[index];
	struct target *target = &prober->targets[index];
	struct probe probe;
	/* The choice among a NIC's receive queues is the NIC's, and heeds no health. */
	bool can_probe = probe_aim(&probe, &service->config, &service->queues[index]) &&
			 service->queues[index].kind != WEIR_QUEUE_RECEIVE;

	if (!target->exists || target->secret != service->config.secret[0] ||
	    target->probe.protocol != probe.protocol || target->probe.cpu != probe.cpu ||
	    !endpoint_equal(&target->probe.path.peer, &probe.path.peer)) {
		/* The queue that had this place may have been judged after it was gone. */
		if (target->exists && outlook->out_until_ns == target->out_until_ns)
			set_trouble(prober, target, WEIR_TROUBLE_NONE, 0);
		*target = (struct target){ .exists = true,
					   .service = service->index,
					   .secret = service->config.secret[0],
					   .probe.id = randombytes_random(),
					   .successes = outlook->successes };
	}
	probe.id = target->probe.id;
	target->probe = probe;
	target->can_probe = can_probe;
	target->round_trip_ns = service->plan.round_trip_ns;
}

/* Being slow comes and goes with the load, so it is logged as no change. */
static void log_health(struct prober *prober, unsigned int index, enum health health, uint64_t now)
{
	struct target *target = &prober->targets[index];

	health = health_answers(health) ? HEALTH_OK : health;
	if (health == target->logged ||
	    health_is_doubtful(health, &prober->board->queues[index], now))
		return;
	target->logged = health;
	logger_say(prober->logger, "service %s: queue %s is %s: it %s", prober->service.config.name,
		   queue_text(&prober->service.queues[index]).text, health_word(health),
		   health_meaning(health));
}

static void reload_service(struct prober *prober, uint64_t now)
{
	const struct service *service = &prober->service;
	enum health healths[WEIR_MAX_QUEUES];
	bool answering = false, ignoring = false;

	health_judge(service, prober->board, now, healths);
	for_each_queue(i, service) {
		update_target(prober, i);
		log_health(prober, i, healths[i], now);
		answering |= prober->targets[i].answers_probes;
		ignoring |= prober->targets[i].ignores_probes;
	}
	/* A queue that is out gets no requests, so it could not show that it ignores probes. */
	prober->ignores_probes[service->index] = ignoring && !answering;
}

/* If a map cannot be read, the next reload tries again. The main thread logs such failures. */
static void reload_queues(struct prober *prober, uint64_t now)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	struct service *service = &prober->service;
	const struct state *state = service->state;

	if (services_read(state, configs) ||
	    map_get_range(state->queues, 0, WEIR_MAX_QUEUES, service->queues))
		return;
	prober->end = 0;
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
		const struct weir_queue *queue = &service->queues[i];

		if (queue->state == WEIR_QUEUE_UNUSED || !configs[queue->service].protocol)
			prober->targets[i] = (struct target){ 0 };
		else
			prober->end = i + 1;
	}
	for (service->index = 0; service->index < WEIR_MAX_SERVICES; service->index++) {
		service->config = configs[service->index];
		if (service->config.protocol &&
		    !map_get(state->plans, service_plan_index(service), &service->plan))
			reload_service(prober, now);
	}
}

static void tick(struct prober *prober)
{
	uint64_t now = now_ns();
	struct probe_echo echo;

	/* Answers come first: if this thread was held up, they have been waiting. */
	for (int i = 0; i < ECHOES_PER_TICK && probe_receive(&prober->sockets, &echo); i++)
		take_echo(prober, &echo, now);
	for_each_target(target, prober) {
		follow_outlook(prober, target, now);
		check_timeout(prober, target, now);
		renew_verdict(prober, target, now);
	}
	send_probes(prober, now_ns());
}

static void *run(void *context)
{
	struct prober *prober = context;
	uint64_t reload_at = 0;

	while (!prober->stopping) {
		if (now_ns() >= reload_at) {
			reload_queues(prober, now_ns());
			reload_at = now_ns() + RELOAD_NS;
		}
		tick(prober);
		sleep_ms((prober->end ? TICK_NS : RELOAD_NS) / NS_PER_MS);
	}
	/* From now on only clients' requests can test a queue. */
	for_each_target(target, prober)
		outlook_of(prober, target)->probed_until_ns = 0;
	return NULL;
}

int prober_start(struct prober **started, const struct state *state, const struct logger *logger)
{
	struct prober *prober = calloc(1, sizeof(*prober));
	int err;

	if (!prober)
		return fail(ENOMEM, "out of memory");
	*started = prober;
	prober->logger = logger;
	prober->service.state = state;
	prober->board = map_memory(state->board, sizeof(*prober->board));
	err = probe_sockets_open(&prober->sockets) ?: prober->board ? 0 : -ENOMEM;
	err = err ?: thread_start(&prober->thread, "weir-prober", run, prober);
	prober->running = !err;
	return err;
}

void prober_stop(struct prober *prober)
{
	if (!prober)
		return;
	prober->stopping = true;
	if (prober->running)
		pthread_join(prober->thread, NULL);
	probe_sockets_close(&prober->sockets);
	if (prober->board)
		munmap(prober->board, sizeof(*prober->board));
	free(prober);
}
