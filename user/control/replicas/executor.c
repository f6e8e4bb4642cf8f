// SPDX-License-Identifier: MIT
#include "control/replicas/executor.h"

#include "control/state/map.h"

/*
 * A guard fails if something else writes the key, or a reply was lost. After the first number of
 * attempts the copies are deleted instead, and after the second the command is given up.
 */
#define COPY_ATTEMPTS 4
#define MAX_ATTEMPTS  16

#define for_each_replica(n) for (int(n) = 0; (n) < executor->set->places; (n)++)

static bool is_other(const struct executor *executor, int n)
{
	return n != executor->first && is_current(&executor->set->replicas[n]);
}

static bool has_others(const struct executor *executor)
{
	for_each_replica(n)
		if (is_other(executor, n))
			return true;
	return false;
}

static struct slice reply_of(const struct executor *executor, int n)
{
	if (executor->sockets[n].state != SOCKET_ANSWERED)
		return (struct slice){ NULL, 0 };
	return message_slice(&executor->sockets[n].reply);
}

static struct draft *new_draft(const struct executor *executor)
{
	executor->set->env->draft.length = 0;
	return &executor->set->env->draft;
}

static void send_draft(struct executor *executor, int n, struct sending sending)
{
	const struct replica_env *env = executor->set->env;

	executor->asked[n] = true;
	replica_socket_send(&executor->sockets[n], env->epoll_fd, &executor->set->replicas[n].path,
			    (struct slice){ env->draft.bytes, env->draft.length }, sending);
}

/* Sends a meta command of the box's own about the command's key. */
static void ask(struct executor *executor, int n, const char *verb, const char *flags)
{
	const struct weir_cache_key *key = &executor->command.key;

	draft_print(new_draft(executor), "%s %s%s%s\r\n", verb, key->text, flags,
		    key->base64 ? " b" : "");
	send_draft(executor, n, (struct sending){ .small = true });
}

/* report_failure() tells the set, before the executor takes its next step. */
static void mark_failed(struct executor *executor, int n, const char *reason)
{
	executor->sockets[n].state = SOCKET_FAILED;
	executor->sockets[n].reason = reason;
}

static void enter(struct executor *executor, enum executor_step step)
{
	executor->step = step;
	memset(executor->asked, 0, sizeof(executor->asked));
}

static __u32 record_index(const struct executor *executor)
{
	return executor->set->index * WEIR_REPLICA_EXECUTORS + executor->index;
}

static int record(struct executor *executor, bool open)
{
	struct weir_open_write write = { 0 };

	if (open == executor->recorded)
		return 0;
	if (open)
		write = (struct weir_open_write){ executor->command.key,
						  executor->command.effect == EFFECT_FLUSH };
	executor->recorded = open;
	return map_set(executor->set->env->state.unfinished, record_index(executor), &write);
}

static void lose_answer(struct executor *executor, int err)
{
	message_free(&executor->answer);
	executor->err = err;
}

static void finish(struct executor *executor)
{
	record(executor, false);
	enter(executor, STEP_DONE);
}

/* Ends a command that has run. A flush also cancels any delayed one. */
static void conclude(struct executor *executor)
{
	if (executor->command.effect == EFFECT_FLUSH && executor->set->config.flush_at_ns) {
		enter(executor, STEP_SAVE);
		replica_set_delay_flush(executor->set, 0);
	} else {
		finish(executor);
	}
}

static void give_up(struct executor *executor, int err)
{
	lose_answer(executor, err);
	finish(executor);
}

/* The others' tokens are read before the item is, so that a copy never replaces a newer one. */
static void read_tokens(struct executor *executor)
{
	enter(executor, STEP_TOKENS);
	for_each_replica(n) {
		executor->found[n] = (struct condition){ .absent = true };
		if (executor->command.effect == EFFECT_WRITE &&
		    (is_other(executor, n) ||
		     (n == executor->first && executor->command.guard && !executor->applied)))
			ask(executor, n, "mg", " c u");
	}
}

static struct condition condition_of(const struct executor *executor)
{
	const struct condition found = executor->found[executor->first];
	const struct command *command = &executor->command;

	if (!command->guard)
		return (struct condition){ .compare = command->has_token,
					   .token = token_for_server(command->token,
								     executor->term) };
	if (found.absent && command->guard != GUARD_SET)
		return (struct condition){ .compare = true, .token = NO_SUCH_TOKEN };
	return found;
}

static void apply(struct executor *executor)
{
	struct command *command = &executor->command;
	const struct condition condition = condition_of(executor);
	struct draft *draft = new_draft(executor);
	bool writes = command->effect == EFFECT_WRITE || command->effect == EFFECT_FLUSH;
	int err = record(executor, writes && has_others(executor));

	command->syntax->write(command, condition, draft);
	if (err) {
		give_up(executor, err);
	} else if (draft->length > MAX_DRAFT_LEN) {
		command->error = "SERVER_ERROR object too large for cache";
		command->syntax->answer_alone(command, &executor->answer);
		finish(executor);
	} else {
		enter(executor, STEP_APPLY);
		send_draft(executor, executor->first,
			   (struct sending){ .stores = command->stores,
					     .once = command->effect == EFFECT_UNKNOWN ||
						     (command->guard == GUARD_CHANGE &&
						      !condition.compare) });
	}
}

static void read_back(struct executor *executor)
{
	enter(executor, STEP_READ);
	ask(executor, executor->first, "mg", ITEM_FLAGS);
}

static void copy_flush(struct executor *executor)
{
	enter(executor, STEP_COPY);
	executor->copied = true;
	draft_print(new_draft(executor), "flush_all\r\n");
	for_each_replica(n)
		if (is_other(executor, n))
			send_draft(executor, n, (struct sending){ 0 });
}

static void after_tokens(struct executor *executor)
{
	for_each_replica(n) {
		const struct slice reply = reply_of(executor, n);
		uint64_t token = reply_token(reply);

		if (executor->asked[n] && reply_outcome(reply) == OUTCOME_ERROR) {
			mark_failed(executor, n,
				    "it does not take the meta commands of memcached 1.6.13");
			return;
		}
		/* A server that was started with -C has no tokens. */
		if (executor->asked[n] && reply_outcome(reply) == OUTCOME_DONE)
			executor->found[n] = (struct condition){ .compare = token, .token = token };
	}
	if (!executor->applied) {
		apply(executor);
	} else if (executor->command.effect == EFFECT_FLUSH) {
		copy_flush(executor);
	} else {
		read_back(executor);
	}
}

/* When the attempts run out, one may have succeeded unseen, so the item is still copied. */
static void try_again(struct executor *executor)
{
	executor->applied = ++executor->attempts >= MAX_ATTEMPTS;
	if (executor->applied)
		lose_answer(executor, -ETIMEDOUT);
	read_tokens(executor);
}

/* Whether the server declined because of the box's guard, and not of the client's command. */
static bool guard_failed(enum guard guard, enum outcome outcome)
{
	return guard && (outcome == OUTCOME_OTHER_TOKEN ||
			 (outcome == OUTCOME_DECLINED && guard == GUARD_SET));
}

/* Whether a command may have been declined only because another copy of it has succeeded. */
static bool is_in_doubt(const struct executor *executor, enum outcome outcome)
{
	const struct command *command = &executor->command;

	if (command->guard)
		return command->guard == GUARD_CHANGE && outcome == OUTCOME_OTHER_TOKEN;
	return command->effect == EFFECT_WRITE && executor->sockets[executor->first].repeated &&
	       (outcome == OUTCOME_OTHER_TOKEN || outcome == OUTCOME_DECLINED);
}

static void after_apply(struct executor *executor)
{
	const struct command *command = &executor->command;
	struct replica_socket *sock = &executor->sockets[executor->first];
	const enum outcome outcome = reply_outcome(reply_of(executor, executor->first));
	bool answered = sock->state == SOCKET_ANSWERED;

	if (is_in_doubt(executor, outcome)) {
		replica_socket_await_other(sock);
		return;
	}
	if (guard_failed(command->guard, outcome)) {
		try_again(executor);
		return;
	}
	executor->applied = true;
	if (answered) {
		executor->answer = sock->reply;
		sock->reply = (struct message){ 0 };
		command->syntax->answer(command, executor->term, &executor->answer);
	} else if (command->effect != EFFECT_UNKNOWN) {
		lose_answer(executor, -ETIMEDOUT);
	}
	if (command->effect == EFFECT_FLUSH && (!answered || outcome == OUTCOME_DONE)) {
		copy_flush(executor);
	} else if (command->effect == EFFECT_WRITE && has_others(executor)) {
		read_back(executor);
	} else {
		conclude(executor);
	}
}

static void after_read(struct executor *executor)
{
	const struct slice reply = reply_of(executor, executor->first);
	struct item item;
	bool copies = executor->attempts < COPY_ATTEMPTS && item_read(reply, &item);

	enter(executor, STEP_COPY);
	executor->copied = true;
	for_each_replica(n) {
		if (!is_other(executor, n))
			continue;
		if (copies && item_write(&item, &executor->command.key, executor->found[n],
					 new_draft(executor)))
			send_draft(executor, n, (struct sending){ .stores = true });
		else
			ask(executor, n, "md", "");
	}
	/* Reading an invalidated item won the right to renew it. Give that back, for a client. */
	if (meta_flag(reply, 'W').at)
		ask(executor, executor->first, "md", " I");
}

static void after_copy(struct executor *executor)
{
	bool again = false;

	for_each_replica(n) {
		enum outcome outcome = reply_outcome(reply_of(executor, n));

		if (!executor->asked[n] || outcome == OUTCOME_DONE)
			continue;
		if (!executor->sockets[n].sending.stores && outcome == OUTCOME_ERROR) {
			mark_failed(executor, n, "it refuses to delete or flush");
			return;
		}
		again |= executor->sockets[n].sending.stores;
	}
	if (again) {
		executor->attempts++;
		read_tokens(executor);
	} else {
		conclude(executor);
	}
}

/*
 * The box keeps the time itself. memcached forgets an earlier flush when it is given a delayed one,
 * which would bring back all that a stale replica held before it was flushed.
 */
static void delay_flush(struct executor *executor, int64_t seconds)
{
	executor->command.syntax->answer_alone(&executor->command, &executor->answer);
	enter(executor, STEP_SAVE);
	replica_set_delay_flush(executor->set, now_ns() + MIN(seconds, INT32_MAX) * NS_PER_S);
}

static void begin(struct executor *executor)
{
	const struct command *command = &executor->command;
	int64_t delay = command->delay - (command->delay > MAX_RELATIVE_TIME ? time(NULL) : 0);

	executor->term = executor->set->config.replica_term;
	executor->first = executor->set->first;
	if (command->effect == EFFECT_REFUSED) {
		command->syntax->answer_alone(command, &executor->answer);
		finish(executor);
	} else if (executor->recorded ? executor->first == NO_REPLICA :
					!replica_set_can_serve(executor->set)) {
		give_up(executor, -EHOSTUNREACH);
	} else if (command->effect == EFFECT_FLUSH && delay > 0) {
		delay_flush(executor, delay);
	} else {
		read_tokens(executor);
	}
}

/* Starts over after the set has changed, since a replica that is now stale counts for nothing. */
static void follow_set(struct executor *executor)
{
	const struct replica_set *set = executor->set;
	bool new_first = executor->term != set->config.replica_term || set->first == NO_REPLICA;
	bool applying = executor->step == STEP_APPLY && !new_first;

	executor->version = set->version;
	for_each_replica(n)
		if (!applying || n != executor->first)
			replica_socket_close(&executor->sockets[n]);
	if (executor->step == STEP_DONE || executor->step == STEP_SAVE || applying)
		return;
	/* Once copies are out, the new first may or may not have the write. */
	if (new_first && executor->applied)
		lose_answer(executor, executor->copied ? -ETIMEDOUT : 0);
	executor->applied &= !new_first || executor->copied;
	enter(executor, STEP_BEGIN);
}

/* Tells the set of one replica that has failed. Returns whether there was one. */
static bool report_failure(struct executor *executor)
{
	for_each_replica(n) {
		struct replica_socket *sock = &executor->sockets[n];

		if (sock->state != SOCKET_FAILED && sock->state != SOCKET_UNSAFE)
			continue;
		replica_set_report(executor->set, n, sock);
		if (!executor->set->saved)
			return true;
		/* It is still current only if it is the last one, and then the command fails. */
		if (is_current(&executor->set->replicas[n]) && executor->asked[n])
			give_up(executor, -EHOSTUNREACH);
		replica_socket_close(sock);
		return true;
	}
	return false;
}

/* What to do once all the replies of a step are in. */
static void (*const after_step[])(struct executor *executor) = {
	[STEP_BEGIN] = begin,	  [STEP_TOKENS] = after_tokens, [STEP_APPLY] = after_apply,
	[STEP_READ] = after_read, [STEP_COPY] = after_copy,	[STEP_SAVE] = finish,
};

uint64_t executor_advance(struct executor *executor, uint64_t now)
{
	while (executor->set->saved) {
		uint64_t due = UINT64_MAX;

		if (executor->version != executor->set->version)
			follow_set(executor);
		for_each_replica(n) {
			uint64_t next = executor->asked[n] ?
						replica_socket_tick(&executor->sockets[n], now) :
						UINT64_MAX;

			due = MIN(due, next);
		}
		if (report_failure(executor))
			continue;
		if (due != UINT64_MAX || executor->step == STEP_DONE ||
		    (executor->step == STEP_BEGIN && replica_set_awaits(executor->set, now)))
			return due;
		after_step[executor->step](executor);
	}
	return UINT64_MAX;
}

void executor_start(struct executor *executor)
{
	lose_answer(executor, 0);
	executor->applied = executor->copied = false;
	executor->attempts = 0;
	enter(executor, STEP_BEGIN);
}

bool executor_resume(struct executor *executor)
{
	struct weir_open_write write;

	if (map_get(executor->set->env->state.unfinished, record_index(executor), &write) ||
	    (!write.key.text[0] && !write.flush))
		return false;
	write.key.text[WEIR_MAX_CACHE_KEY] = '\0';
	executor->command = (struct command){ .effect = write.flush ? EFFECT_FLUSH : EFFECT_WRITE,
					      .key = write.key };
	executor_start(executor);
	executor->applied = executor->copied = executor->recorded = true;
	return true;
}

void executor_free(struct executor *executor)
{
	for_each_replica(n)
		replica_socket_close(&executor->sockets[n]);
	message_free(&executor->answer);
}
