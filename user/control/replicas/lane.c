// SPDX-License-Identifier: MIT
#include "control/replicas/lane.h"

#include "control/replicas/item.h"
#include "control/replicas/syntaxes.h"
#include "control/state/map.h"

/* A guard fails if something else writes the key, or a reply was lost. */
#define COPY_ROUNDS 4
#define MAX_ROUNDS  16

#define for_each_replica(n) for (int(n) = 0; (n) < lane->roster->places; (n)++)

static bool is_other(const struct lane *lane, int n)
{
	return n != lane->first && is_current(&lane->roster->replicas[n]);
}

static bool has_others(const struct lane *lane)
{
	for_each_replica(n)
		if (is_other(lane, n))
			return true;
	return false;
}

static struct slice reply_of(const struct lane *lane, int n)
{
	if (lane->links[n].state != LINK_ANSWERED)
		return (struct slice){ NULL, 0 };
	return message_slice(&lane->links[n].reply);
}

static struct draft *new_draft(const struct lane *lane)
{
	lane->roster->tools->draft.length = 0;
	return &lane->roster->tools->draft;
}

static void send_draft(struct lane *lane, int n, struct sending sending)
{
	const struct replica_tools *tools = lane->roster->tools;

	lane->asked[n] = true;
	replica_link_send(&lane->links[n], tools->epoll_fd, &lane->roster->replicas[n].path,
			  (struct slice){ tools->draft.bytes, tools->draft.length }, sending);
}

/* Sends a meta command of the box's own about the command's key. */
static void ask(struct lane *lane, int n, const char *verb, const char *flags)
{
	const struct weir_cache_key *key = &lane->command.key;

	draft_print(new_draft(lane), "%s %s%s%s\r\n", verb, key->text, flags,
		    key->base64 ? " b" : "");
	send_draft(lane, n, (struct sending){ .small = true });
}

/* The replica is reported before the lane goes on. */
static void blame(struct lane *lane, int n, const char *trouble)
{
	lane->links[n].state = LINK_FAILED;
	lane->links[n].trouble = trouble;
}

static void enter(struct lane *lane, enum lane_step step)
{
	lane->step = step;
	memset(lane->asked, 0, sizeof(lane->asked));
}

static __u32 record_index(const struct lane *lane)
{
	return lane->roster->index * WEIR_REPLICA_LANES + lane->index;
}

static int record(struct lane *lane, bool open)
{
	struct weir_open_write write = { 0 };

	if (open == lane->recorded)
		return 0;
	if (open)
		write = (struct weir_open_write){ lane->command.key,
						  lane->command.effect == EFFECT_FLUSH };
	lane->recorded = open;
	return map_set(lane->roster->tools->state.unfinished, record_index(lane), &write);
}

static void lose_answer(struct lane *lane, int err)
{
	message_free(&lane->answer);
	lane->err = err;
}

static void finish(struct lane *lane)
{
	record(lane, false);
	enter(lane, STEP_DONE);
}

/* A flush takes the place of a delayed one. */
static void conclude(struct lane *lane)
{
	if (lane->command.effect == EFFECT_FLUSH && lane->roster->config.flush_at_ns) {
		enter(lane, STEP_PIN);
		roster_set_flush(lane->roster, 0);
	} else {
		finish(lane);
	}
}

static void give_up(struct lane *lane, int err)
{
	lose_answer(lane, err);
	finish(lane);
}

/* The others' tokens are read before the item is, so that a copy never replaces a newer one. */
static void look(struct lane *lane)
{
	enter(lane, STEP_LOOK);
	for_each_replica(n) {
		lane->found[n] = (struct condition){ .absent = true };
		if (lane->command.effect == EFFECT_WRITE &&
		    (is_other(lane, n) ||
		     (n == lane->first && lane->command.guard && !lane->applied)))
			ask(lane, n, "mg", " c u");
	}
}

static struct condition condition_of(const struct lane *lane)
{
	const struct condition found = lane->found[lane->first];
	const struct command *command = &lane->command;

	if (!command->guard)
		return (struct condition){ .compare = command->has_token,
					   .token = token_for_server(command->token, lane->term) };
	if (found.absent && command->guard != GUARD_SET)
		return (struct condition){ .compare = true, .token = NO_SUCH_TOKEN };
	return found;
}

static void apply(struct lane *lane)
{
	struct command *command = &lane->command;
	const struct condition condition = condition_of(lane);
	struct draft *draft = new_draft(lane);
	bool writes = command->effect == EFFECT_WRITE || command->effect == EFFECT_FLUSH;
	int err = record(lane, writes && has_others(lane));

	command->syntax->write(command, condition, draft);
	if (err) {
		give_up(lane, err);
	} else if (draft->length > MAX_DRAFT_LEN) {
		command->error = "SERVER_ERROR object too large for cache";
		command->syntax->answer_alone(command, &lane->answer);
		finish(lane);
	} else {
		enter(lane, STEP_APPLY);
		send_draft(lane, lane->first,
			   (struct sending){ .stores = command->stores,
					     .once = command->effect == EFFECT_UNKNOWN ||
						     (command->guard == GUARD_CHANGE &&
						      !condition.compare) });
	}
}

static void read_back(struct lane *lane)
{
	enter(lane, STEP_READ);
	ask(lane, lane->first, "mg", ITEM_FLAGS);
}

static void copy_flush(struct lane *lane)
{
	enter(lane, STEP_COPY);
	lane->copied = true;
	draft_print(new_draft(lane), "flush_all\r\n");
	for_each_replica(n)
		if (is_other(lane, n))
			send_draft(lane, n, (struct sending){ 0 });
}

static void after_look(struct lane *lane)
{
	for_each_replica(n) {
		const struct slice reply = reply_of(lane, n);
		uint64_t token = reply_token(reply);

		if (lane->asked[n] && reply_outcome(reply) == OUTCOME_ERROR) {
			blame(lane, n, "it does not take the meta commands of memcached 1.6.13");
			return;
		}
		/* A server that was started with -C has no tokens. */
		if (lane->asked[n] && reply_outcome(reply) == OUTCOME_DONE)
			lane->found[n] = (struct condition){ .compare = token, .token = token };
	}
	if (!lane->applied) {
		apply(lane);
	} else if (lane->command.effect == EFFECT_FLUSH) {
		copy_flush(lane);
	} else {
		read_back(lane);
	}
}

/* One of the tries may have succeeded unseen, so the replicas are made alike in any case. */
static void try_again(struct lane *lane)
{
	lane->applied = ++lane->rounds >= MAX_ROUNDS;
	if (lane->applied)
		lose_answer(lane, -ETIMEDOUT);
	look(lane);
}

/* Whether the box's guard, and not the client's command, is what the reply declines. */
static bool guard_failed(enum guard guard, enum outcome outcome)
{
	return guard && (outcome == OUTCOME_OTHER_TOKEN ||
			 (outcome == OUTCOME_DECLINED && guard == GUARD_SET));
}

/* Whether a command may have been declined only because another copy of it has succeeded. */
static bool is_in_doubt(const struct lane *lane, enum outcome outcome)
{
	const struct command *command = &lane->command;

	if (command->guard)
		return command->guard == GUARD_CHANGE && outcome == OUTCOME_OTHER_TOKEN;
	return command->effect == EFFECT_WRITE && lane->links[lane->first].repeated &&
	       (outcome == OUTCOME_OTHER_TOKEN || outcome == OUTCOME_DECLINED);
}

static void after_apply(struct lane *lane)
{
	const struct command *command = &lane->command;
	struct replica_link *link = &lane->links[lane->first];
	const enum outcome outcome = reply_outcome(reply_of(lane, lane->first));
	bool answered = link->state == LINK_ANSWERED;

	if (is_in_doubt(lane, outcome)) {
		replica_link_await_other(link);
		return;
	}
	if (guard_failed(command->guard, outcome)) {
		try_again(lane);
		return;
	}
	lane->applied = true;
	if (answered) {
		lane->answer = link->reply;
		link->reply = (struct message){ 0 };
		command->syntax->answer(command, lane->term, &lane->answer);
	} else if (command->effect != EFFECT_UNKNOWN) {
		lose_answer(lane, -ETIMEDOUT);
	}
	if (command->effect == EFFECT_FLUSH && (!answered || outcome == OUTCOME_DONE)) {
		copy_flush(lane);
	} else if (command->effect == EFFECT_WRITE && has_others(lane)) {
		read_back(lane);
	} else {
		conclude(lane);
	}
}

static void after_read(struct lane *lane)
{
	const struct slice reply = reply_of(lane, lane->first);
	struct item item;
	bool copies = lane->rounds < COPY_ROUNDS && item_read(reply, &item);

	enter(lane, STEP_COPY);
	lane->copied = true;
	for_each_replica(n) {
		if (!is_other(lane, n))
			continue;
		if (copies &&
		    item_write(&item, &lane->command.key, lane->found[n], new_draft(lane)))
			send_draft(lane, n, (struct sending){ .stores = true });
		else
			ask(lane, n, "md", "");
	}
	/* The first to read an invalidated item wins the right to renew it, which is a client's. */
	if (meta_flag(reply, 'W').at)
		ask(lane, lane->first, "md", " I");
}

static void after_copy(struct lane *lane)
{
	bool again = false;

	for_each_replica(n) {
		enum outcome outcome = reply_outcome(reply_of(lane, n));

		if (!lane->asked[n] || outcome == OUTCOME_DONE)
			continue;
		if (!lane->links[n].sending.stores && outcome == OUTCOME_ERROR) {
			blame(lane, n, "it refuses to delete or flush");
			return;
		}
		again |= lane->links[n].sending.stores;
	}
	if (again) {
		/* From COPY_ROUNDS on, the key is deleted instead, which cannot be declined. */
		lane->rounds++;
		look(lane);
	} else {
		conclude(lane);
	}
}

/*
 * The box keeps the time itself. memcached forgets an earlier flush when it is given a delayed one,
 * which would bring back all that a stale replica held before it was flushed.
 */
static void delay_flush(struct lane *lane, int64_t seconds)
{
	lane->command.syntax->answer_alone(&lane->command, &lane->answer);
	enter(lane, STEP_PIN);
	roster_set_flush(lane->roster, now_ns() + MIN(seconds, INT32_MAX) * NS_PER_S);
}

static void begin(struct lane *lane)
{
	const struct command *command = &lane->command;
	int64_t delay = command->delay - (command->delay > MAX_RELATIVE_TIME ? time(NULL) : 0);

	lane->term = lane->roster->config.replica_term;
	lane->first = lane->roster->first;
	if (command->effect == EFFECT_REFUSED) {
		command->syntax->answer_alone(command, &lane->answer);
		finish(lane);
	} else if (lane->recorded ? lane->first == NO_REPLICA : !roster_can_serve(lane->roster)) {
		give_up(lane, -EHOSTUNREACH);
	} else if (command->effect == EFFECT_FLUSH && delay > 0) {
		delay_flush(lane, delay);
	} else {
		look(lane);
	}
}

/* What a replica that is no longer current did or said counts for nothing. */
static void follow_roster(struct lane *lane)
{
	const struct roster *roster = lane->roster;
	bool new_first = lane->term != roster->config.replica_term || roster->first == NO_REPLICA;
	bool applying = lane->step == STEP_APPLY && !new_first;

	lane->version = roster->version;
	for_each_replica(n)
		if (!applying || n != lane->first)
			replica_link_close(&lane->links[n]);
	if (lane->step == STEP_DONE || lane->step == STEP_PIN || applying)
		return;
	/* Once copies are out, the new first may or may not have the write. */
	if (new_first && lane->applied)
		lose_answer(lane, lane->copied ? -ETIMEDOUT : 0);
	lane->applied &= !new_first || lane->copied;
	enter(lane, STEP_BEGIN);
}

/* Returns whether there was any. */
static bool report_trouble(struct lane *lane)
{
	for_each_replica(n) {
		struct replica_link *link = &lane->links[n];

		if (link->state != LINK_FAILED && link->state != LINK_UNSAFE)
			continue;
		roster_report(lane->roster, n, link);
		if (!lane->roster->pinned)
			return true;
		/* It is the only current one, so there is nothing to keep alike. */
		if (is_current(&lane->roster->replicas[n]) && lane->asked[n])
			give_up(lane, -EHOSTUNREACH);
		replica_link_close(link);
		return true;
	}
	return false;
}

static void take_step(struct lane *lane)
{
	static void (*const next[])(struct lane * lane) = {
		[STEP_BEGIN] = begin,	  [STEP_LOOK] = after_look, [STEP_APPLY] = after_apply,
		[STEP_READ] = after_read, [STEP_COPY] = after_copy, [STEP_PIN] = finish,
	};

	next[lane->step](lane);
}

uint64_t lane_advance(struct lane *lane, uint64_t now)
{
	while (lane->roster->pinned) {
		uint64_t due = UINT64_MAX;

		if (lane->version != lane->roster->version)
			follow_roster(lane);
		for_each_replica(n) {
			uint64_t next = lane->asked[n] ? replica_link_tick(&lane->links[n], now) :
							 UINT64_MAX;

			due = MIN(due, next);
		}
		if (report_trouble(lane))
			continue;
		if (due != UINT64_MAX || lane->step == STEP_DONE ||
		    (lane->step == STEP_BEGIN && roster_awaits(lane->roster, now)))
			return due;
		take_step(lane);
	}
	return UINT64_MAX;
}

void lane_start(struct lane *lane)
{
	lose_answer(lane, 0);
	lane->applied = lane->copied = false;
	lane->rounds = 0;
	enter(lane, STEP_BEGIN);
}

bool lane_resume(struct lane *lane)
{
	struct weir_open_write write;

	if (map_get(lane->roster->tools->state.unfinished, record_index(lane), &write) ||
	    (!write.key.text[0] && !write.flush))
		return false;
	write.key.text[WEIR_MAX_CACHE_KEY] = '\0';
	lane->command = (struct command){ .effect = write.flush ? EFFECT_FLUSH : EFFECT_WRITE,
					  .key = write.key };
	lane_start(lane);
	lane->applied = lane->copied = lane->recorded = true;
	return true;
}

void lane_free(struct lane *lane)
{
	for_each_replica(n)
		replica_link_close(&lane->links[n]);
	message_free(&lane->answer);
}
